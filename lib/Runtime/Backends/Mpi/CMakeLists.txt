add_library(distopt-mpi SHARED MpiCommunicator.cpp MpiJob.cpp MpiReductions.cpp)
target_link_libraries(distopt-mpi PRIVATE distopt-base PUBLIC MPI::MPI_CXX)
