list(APPEND CMAKE_MODULE_PATH "${MLIR_CMAKE_DIR}" "${LLVM_CMAKE_DIR}")
include(TableGen)
include(AddLLVM)
include(AddMLIR)
include_directories("${PROJECT_SOURCE_DIR}/include" ${MLIR_INCLUDE_DIRS})

# Generates each OUTPUT from `source` with the mlir-tblgen arguments after it,
# which commas separate.
macro(distopt_tablegen source)
  set(LLVM_TARGET_DEFINITIONS ${source})
  get_filename_component(folder ${source} DIRECTORY)
  file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/${folder}")
  foreach(job ${ARGN})
    string(REPLACE "," ";" arguments "${folder}/${job}")
    mlir_tablegen(${arguments})
  endforeach()
endmacro()

distopt_tablegen(Interfaces/Interfaces.td
  Interfaces.h.inc,-gen-op-interface-decls
  Interfaces.cpp.inc,-gen-op-interface-defs)
foreach(Dialect Dist NN Exec)
  string(TOLOWER ${Dialect} dialect)
  distopt_tablegen(${Dialect}/${Dialect}.td
    Dialect.h.inc,-gen-dialect-decls,-dialect=${dialect}
    Dialect.cpp.inc,-gen-dialect-defs,-dialect=${dialect}
    Attrs.h.inc,-gen-attrdef-decls,-attrdefs-dialect=${dialect}
    Attrs.cpp.inc,-gen-attrdef-defs,-attrdefs-dialect=${dialect}
    Ops.h.inc,-gen-op-decls
    Ops.cpp.inc,-gen-op-defs)
endforeach()
distopt_tablegen(NN/NNBase.td
  Enums.h.inc,-gen-enum-decls
  Enums.cpp.inc,-gen-enum-defs)
distopt_tablegen(Passes/Passes.td
  Passes.h.inc,-gen-pass-decls,-name=DistOpt)
add_public_tablegen_target(distopt-generated)

# The target `reference` makes the pages of docs/reference in the build folder.
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/reference")
file(GLOB examples CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/test/lit/Examples/*.mlir")
foreach(Part Dist NN Exec Passes)
  string(TOLOWER ${Part} part)
  if(Part STREQUAL Passes)
    distopt_tablegen(${Part}/${Part}.td Reference.md,-gen-pass-doc)
  else()
    distopt_tablegen(${Part}/${Part}.td Reference.md,-gen-dialect-doc,-dialect=${part})
  endif()
  set(tidy "${PROJECT_SOURCE_DIR}/scripts/tidy_reference.py")
  set(page "${PROJECT_BINARY_DIR}/reference/${part}.md")
  add_custom_command(OUTPUT "${page}"
    COMMAND python3 "${tidy}" ${Part}/Reference.md "${page}"
    DEPENDS "${tidy}" ${examples} "${CMAKE_CURRENT_BINARY_DIR}/${Part}/Reference.md")
  list(APPEND pages "${page}")
endforeach()
add_custom_target(reference DEPENDS ${pages})

# What a target needs to compile against MLIR and the generated headers.
add_library(distopt-mlir INTERFACE)
target_include_directories(distopt-mlir SYSTEM INTERFACE
  ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS} "${PROJECT_BINARY_DIR}/include")
target_link_libraries(distopt-mlir INTERFACE MLIR LLVM)
