add_library(QDQCAPIRuntime STATIC Runtime.cpp)
target_link_libraries(QDQCAPIRuntime PUBLIC QDQRuntime)

qdq_library(QDQCAPICompiler
  Compiler.cpp
  Dialect.cpp
  Pt2.cpp
  Report.cpp
  Training.cpp
  LINK QDQCAPIRuntime QDQCompiler QDQReport QDQTraining)

if(QDQ_WHEEL)
  return()
endif()

# qdq_c_library(<name> <static libraries>...)
# A shared library that exports their C functions, and nothing else.
function(qdq_c_library name)
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
  add_library(${name} SHARED)
  foreach(library IN LISTS ARGN)
    target_sources(${name} PRIVATE $<TARGET_OBJECTS:${library}>)
  endforeach()
  target_link_libraries(${name} PRIVATE ${ARGN})
  target_link_options(${name} PRIVATE LINKER:--version-script=${exports})
  set_target_properties(${name} PROPERTIES LINK_DEPENDS ${exports})
endfunction()

qdq_c_library(QDQRuntime-C QDQCAPIRuntime)
qdq_c_library(QDQ-C QDQCAPIRuntime QDQCAPICompiler)
# libMLIR leaves out MLIR's own C API. As targets, these would bring a second MLIR.
target_link_libraries(QDQ-C PRIVATE -Wl,--whole-archive
  $<TARGET_FILE:MLIRCAPIIR> $<TARGET_FILE:MLIRCAPITransforms> -Wl,--no-whole-archive)
