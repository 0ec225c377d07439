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
  unit/ScheduleTest.cpp
  unit/SessionTest.cpp
  unit/SpiedSession.cpp
  unit/StartUpTest.cpp
  unit/TimelineTest.cpp
  unit/TopologyTest.cpp
  unit/VerificationTest.cpp
  unit/VerifierTest.cpp)
target_link_libraries(distopt-unit-tests PRIVATE distopt-base GTest::gmock_main)
add_test(NAME unit COMMAND distopt-unit-tests)

add_executable(distopt-compiler-tests compiler/DamageTest.cpp compiler/ExecTest.cpp)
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
target_link_libraries(distopt-rule-tests PRIVATE distopt GTest::gmock_main)
add_test(NAME rules COMMAND distopt-rule-tests)

find_program(LIT NAMES lit llvm-lit HINTS "${LLVM_TOOLS_BINARY_DIR}" REQUIRED)
add_test(NAME lit COMMAND "${LIT}" --succinct --verbose
  "--param=build=${PROJECT_BINARY_DIR}" "--param=llvm=${LLVM_TOOLS_BINARY_DIR}"
  "${CMAKE_CURRENT_SOURCE_DIR}/lit")

# If this fails, scripts/reference.sh brings the pages up to date.
add_custom_target(reference-for-tests ALL)
add_dependencies(reference-for-tests reference)
add_test(NAME reference-is-current COMMAND diff --unified --recursive
  "${PROJECT_SOURCE_DIR}/docs/reference" "${PROJECT_BINARY_DIR}/reference")

add_subdirectory(doubles)
