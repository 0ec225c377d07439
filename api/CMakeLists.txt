file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(distopt-api OBJECT ${sources})
distopt_join_folders(distopt-api)
add_dependencies(distopt-api distopt-generated)
target_compile_definitions(distopt-api PRIVATE DISTOPT_VERSION="${PROJECT_VERSION}")
target_include_directories(distopt-api SYSTEM PRIVATE "${DLPACK_INCLUDE_DIR}")
target_link_libraries(distopt-api PUBLIC distopt-base distopt-mlir)
target_precompile_headers(distopt-api REUSE_FROM distopt-dialects)

# The one library that the tools, the tests and Python load.
add_library(distopt SHARED)
target_link_libraries(distopt
  PRIVATE distopt-api distopt-passes distopt-dialects
  PUBLIC $<BUILD_INTERFACE:distopt-mlir> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
target_sources(distopt PRIVATE $<TARGET_OBJECTS:distopt-base>)
target_include_directories(distopt PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
