find_package(GTest REQUIRED)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

add_executable(distopt-unit-tests
  unit/ArenaTest.cpp
  unit/CompletionTest.cpp
  unit/FilesTest.cpp
  unit/GemmTest.cpp
  unit/LayoutTest.cpp
  unit/PlanTest.cpp
  unit/ReshardTest.cpp
  unit/SessionTest.cpp
  unit/TimelineTest.cpp)
target_link_libraries(distopt-unit-tests PRIVATE distopt-base GTest::gmock_main)
add_test(NAME unit COMMAND distopt-unit-tests)

add_executable(distopt-compiler-tests compiler/ExecTest.cpp)
target_link_libraries(distopt-compiler-tests PRIVATE distopt GTest::gmock_main)
add_test(NAME compiler COMMAND distopt-compiler-tests)

find_program(LIT NAMES lit llvm-lit HINTS "${LLVM_TOOLS_BINARY_DIR}" REQUIRED)
add_test(NAME lit COMMAND "${LIT}" --succinct --verbose
  "--param=build=${PROJECT_BINARY_DIR}" "--param=llvm=${LLVM_TOOLS_BINARY_DIR}"
  "${CMAKE_CURRENT_SOURCE_DIR}/lit")

add_subdirectory(doubles)
