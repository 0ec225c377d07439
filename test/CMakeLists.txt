find_package(GTest REQUIRED)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
# Most tests would take longer to optimise than that saves them.
add_compile_options(-O0)

file(GLOB_RECURSE unit_sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(distopt-unit-tests ${unit_sources})
distopt_join_folders(distopt-unit-tests)
target_compile_options(distopt-unit-tests PRIVATE -O1)
target_link_libraries(distopt-unit-tests PRIVATE distopt-base GTest::gmock_main)
add_test(NAME unit COMMAND distopt-unit-tests)

# The code that threads share, under ThreadSanitizer. These objects take the place of the library's.
file(GLOB threaded CONFIGURE_DEPENDS ../lib/Runtime/*/*.cpp ../lib/Runtime/Backends/Cpu/*.cpp)
list(FILTER threaded EXCLUDE REGEX "/Runtime/Checkpoint/")
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  add_executable(distopt-thread-tests ${threaded} unit/Runtime/FailureTest.cpp unit/Runtime/SessionTest.cpp
    unit/Runtime/ClientTest.cpp unit/SpiedSession.cpp unit/Runtime/ThreadCommunicatorTest.cpp)
  distopt_join_folders(distopt-thread-tests)
  target_compile_options(distopt-thread-tests PRIVATE -gline-tables-only -fsanitize=thread)
  target_link_options(distopt-thread-tests PRIVATE -fsanitize=thread)
  target_compile_definitions(distopt-thread-tests PRIVATE DISTOPT_HAS_CPU)
  target_link_libraries(distopt-thread-tests PRIVATE distopt-base OneDNN::OneDNN GTest::gmock_main)
  set_target_properties(distopt-thread-tests PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  add_test(NAME threads COMMAND distopt-thread-tests)
endif()

add_executable(distopt-compiler-tests
  compiler/CApiTest.cpp compiler/CClientTest.cpp compiler/DamageTest.cpp compiler/ExecTest.cpp)
distopt_join_folders(distopt-compiler-tests)
target_include_directories(distopt-compiler-tests SYSTEM PRIVATE "${DLPACK_INCLUDE_DIR}")
target_link_libraries(distopt-compiler-tests PRIVATE distopt GTest::gmock_main)
add_test(NAME compiler COMMAND distopt-compiler-tests)

add_executable(distopt-rule-tests
  compiler/rules/Data.cpp
  compiler/rules/Instances.cpp
  compiler/rules/Layouts.cpp
  compiler/rules/PlantedFaultTest.cpp
  compiler/rules/RuleTest.cpp
  compiler/rules/Trial.cpp)
target_compile_definitions(distopt-rule-tests
  PRIVATE DISTOPT_TEST_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
distopt_join_folders(distopt-rule-tests)
target_link_libraries(distopt-rule-tests PRIVATE distopt GTest::gmock_main)
add_test(NAME rules COMMAND distopt-rule-tests --gtest_filter=-*.HoldOnTwoAxes)
add_test(NAME rules-on-two-axes COMMAND distopt-rule-tests --gtest_filter=*.HoldOnTwoAxes)

find_program(LIT NAMES lit llvm-lit HINTS "${LLVM_TOOLS_BINARY_DIR}" REQUIRED)
add_test(NAME lit COMMAND "${LIT}" --succinct --verbose
  "--param=build=${PROJECT_BINARY_DIR}" "--param=llvm=${LLVM_TOOLS_BINARY_DIR}"
  "${CMAKE_CURRENT_SOURCE_DIR}/lit")

# If this fails, scripts/reference.sh brings the pages up to date.
add_custom_target(reference-for-tests ALL)
add_dependencies(reference-for-tests reference)
add_test(NAME reference-is-current COMMAND diff --unified --recursive
  "${PROJECT_SOURCE_DIR}/docs/reference" "${PROJECT_BINARY_DIR}/reference")

# These are the tests of scripts/test.sh --quick.
set_tests_properties(unit compiler rules lit reference-is-current PROPERTIES LABELS quick)

add_subdirectory(mocks)
add_subdirectory(gpu)
add_subdirectory(fuzz)
add_subdirectory(mpi)
