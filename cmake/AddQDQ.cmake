# Builds every generated header; each library that uses MLIR waits for it.
add_custom_target(qdq-headers)
# Generates the op and pass reference from ODS.
add_custom_target(qdq-reference)

# Parsing upstream's headers takes most of the time of the build, and of clang-tidy.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Upstream.cpp CONTENT "")
add_library(qdq-upstream-headers OBJECT ${PROJECT_BINARY_DIR}/Upstream.cpp)
target_precompile_headers(qdq-upstream-headers PRIVATE
  <mlir/Dialect/Arith/IR/Arith.h>
  <mlir/Dialect/ControlFlow/IR/ControlFlowOps.h>
  <mlir/Dialect/Func/IR/FuncOps.h>
  <mlir/Dialect/Linalg/IR/Linalg.h>
  <mlir/Dialect/Math/IR/Math.h>
  <mlir/Dialect/SCF/IR/SCF.h>
  <mlir/Dialect/Tensor/IR/Tensor.h>
  <mlir/Dialect/Vector/IR/VectorOps.h>
  <mlir/Pass/PassManager.h>)

# qdq_library(<name> <sources>... [LINK <libraries>...])
# A static library that builds on MLIR.
function(qdq_library name)
  cmake_parse_arguments(ARG "" "" "LINK" ${ARGN})
  add_library(${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PUBLIC ${ARG_LINK} ${QDQ_MLIR_LIBRARIES})
  target_precompile_headers(${name} REUSE_FROM qdq-upstream-headers)
  add_dependencies(${name} qdq-headers)
  qdq_unify(${name})
endfunction()

# qdq_tool(<name> <sources>...)
# A program that links the compiler. A wheel reads from its objects what to export.
function(qdq_tool name)
  add_library(${name}-objects OBJECT ${ARGN})
  add_dependencies(${name}-objects qdq-headers)
  add_executable(${name})
  target_link_libraries(${name} PRIVATE ${name}-objects ${QDQ_COMPILER_FOR_TOOLS})
endfunction()

# qdq_tablegen(<file.td> <output> <flags> [<output> <flags>]...)
# Each <flags> is one string. A Markdown output is part of the reference.
function(qdq_tablegen source)
  set(LLVM_TARGET_DEFINITIONS ${source})
  get_filename_component(folder ${source} DIRECTORY)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  while(ARGN)
    list(POP_FRONT ARGN output flags)
    separate_arguments(flags)
    mlir_tablegen(${folder}/${output} ${flags})
    string(MAKE_C_IDENTIFIER "qdq-${folder}-${output}" target)
    add_custom_target(${target}
      DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/${folder}/${output})
    if(output MATCHES "\\.md$")
      add_custom_command(TARGET ${target} POST_BUILD VERBATIM
        COMMAND ${CMAKE_COMMAND}
          -DINPUT=${CMAKE_CURRENT_BINARY_DIR}/${folder}/${output}
          -DEXAMPLES=${PROJECT_SOURCE_DIR}/test/Examples
          -DOUTPUT=${PROJECT_BINARY_DIR}/reference/${output}
          -P ${PROJECT_SOURCE_DIR}/cmake/TidyReference.cmake)
      add_dependencies(qdq-reference ${target})
    else()
      add_dependencies(qdq-headers ${target})
    endif()
  endwhile()
endfunction()

# qdq_python_package_dir(<variable> <package>), without importing the package.
function(qdq_python_package_dir variable package)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
      "import importlib.util as u; print(u.find_spec('${package}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE
    COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} ${folder} PARENT_SCOPE)
endfunction()
