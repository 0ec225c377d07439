find_package(CLI11 REQUIRED)

add_executable(dist-opt DistOpt.cpp)
add_executable(dist-compile DistCompile.cpp)
add_executable(dist-run DistRun.cpp)
foreach(tool dist-opt dist-compile dist-run)
  target_link_libraries(${tool} PRIVATE distopt CLI11::CLI11)
endforeach()

# All that ships, without the tests.
add_custom_target(product DEPENDS dist-opt dist-compile dist-run)
if(DISTOPT_HAS_CUDA)
  add_dependencies(product distopt-cuda distopt-nvrtc)
endif()
