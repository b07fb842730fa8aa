# The native part of the wheel. One library holds QDQ and as much of MLIR, LLVM and
# LLD as it reaches. The extension module and the tools share it.

set(tools quant-compile quant-import quant-opt)

# Upstream's targets would bring its shared libraries, so take their files alone.
set(archives)
foreach(library IN LISTS MLIR_EXPORTED_TARGETS LLVM_AVAILABLE_LIBS ITEMS lldELF lldCommon)
  if(TARGET ${library})
    get_target_property(type ${library} TYPE)
    if(type STREQUAL STATIC_LIBRARY AND NOT library MATCHES ^Polly)
      list(APPEND archives $<TARGET_FILE:${library}>)
    endif()
  endif()
endforeach()

# LLD sets up every back end and Polly for link-time optimization, which QDQ never
# asks of it. Empty definitions keep them out of the wheel.
set(unused_targets ${LLVM_TARGETS_TO_BUILD})
list(REMOVE_ITEM unused_targets AArch64 NVPTX X86)
set(definitions "void getPollyPluginInfo() { __builtin_trap(); }\n")
foreach(target IN LISTS unused_targets)
  foreach(part AsmParser AsmPrinter Target TargetInfo TargetMC)
    string(APPEND definitions "extern \"C\" void LLVMInitialize${target}${part}() {}\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT Unused.cpp CONTENT "${definitions}")

list(TRANSFORM tools APPEND -objects OUTPUT_VARIABLE tool_objects)
list(TRANSFORM tool_objects REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
add_custom_command(OUTPUT Exports.map Needed.ld
  COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=${objects}"
    -P ${PROJECT_SOURCE_DIR}/cmake/WriteExports.cmake
  DEPENDS ${tool_objects} ${objects} cmake/WriteExports.cmake
  VERBATIM)

add_library(QDQBundle SHARED ${PROJECT_BINARY_DIR}/Unused.cpp Exports.map
  tools/wheel/OlderGlibc.cpp
  $<TARGET_OBJECTS:QDQCAPICompiler> $<TARGET_OBJECTS:QDQCAPIRuntime>)
target_link_libraries(QDQBundle PRIVATE QDQCAPICompiler)
# Every library of QDQ links this one, so the group comes after them all.
set_property(TARGET QDQDialect APPEND PROPERTY INTERFACE_LINK_LIBRARIES
  -Wl,--start-group ${archives} -Wl,--end-group ZLIB::ZLIB zstd::libzstd_shared)
# Other packages bring another LLVM into the process, so this one binds to itself.
target_link_options(QDQBundle PRIVATE ${PROJECT_BINARY_DIR}/Needed.ld
  LINKER:--version-script=${PROJECT_BINARY_DIR}/Exports.map
  LINKER:-Bsymbolic,--gc-sections,--no-undefined
  # The tools define a few of the symbols themselves.
  LINKER:--undefined-version)
set_target_properties(QDQBundle PROPERTIES LINK_DEPENDS ${PROJECT_BINARY_DIR}/Exports.map)

set_target_properties(QDQBundle PROPERTIES INSTALL_RPATH $ORIGIN)
set_target_properties(QDQPython PROPERTIES INSTALL_RPATH $ORIGIN/lib)
set_target_properties(${tools} quant-run PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
install(TARGETS QDQPython DESTINATION qdq)
install(TARGETS QDQBundle DESTINATION qdq/lib)
install(TARGETS ${tools} quant-run DESTINATION qdq/bin)
foreach(tool IN LISTS tools ITEMS quant-run)
  install(PROGRAMS tools/wheel/launch.py DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME ${tool})
endforeach()

# Under its own name, which auditwheel would change: PyTorch's copy is loaded first
# and stands for it, so that the two share their threads.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libgomp.so.1
  OUTPUT_VARIABLE openmp OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
file(REAL_PATH ${openmp} openmp)
install(FILES ${openmp} DESTINATION qdq/lib RENAME libgomp.so.1)

include(Notices)
