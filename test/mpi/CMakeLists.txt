if(NOT TARGET distopt-mpi)
  return()
endif()

add_executable(distopt-mpi-tests CommunicatorTest.cpp)
target_compile_options(distopt-mpi-tests PRIVATE -O2)
target_link_libraries(distopt-mpi-tests PRIVATE distopt-mpi distopt-base GTest::gmock_main)
add_executable(distopt-mpi-host-tests HostTest.cpp)
target_link_libraries(distopt-mpi-host-tests PRIVATE distopt MPI::MPI_CXX GTest::gmock_main)

set_target_properties(distopt-mpi-host-tests PROPERTIES ENABLE_EXPORTS ON)

set(launch "${CMAKE_CURRENT_SOURCE_DIR}/launch.sh")
add_test(NAME mpi COMMAND "${launch}" vader 3 $<TARGET_FILE:distopt-mpi-tests> --gtest_filter=-Large.*)
add_test(NAME mpi-large COMMAND "${launch}" vader 2 $<TARGET_FILE:distopt-mpi-tests> --gtest_filter=Large.*)
add_test(NAME mpi-host COMMAND "${launch}" vader 4 $<TARGET_FILE:distopt-mpi-host-tests>)
set_tests_properties(mpi mpi-large mpi-host PROPERTIES TIMEOUT 300)
