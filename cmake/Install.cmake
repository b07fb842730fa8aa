# `cmake --install`, for `find_package(QDQ)`.

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/qdq)

# qdq_export(<component> <libraries>...)
# QDQDialect becomes QDQ::Dialect, and QDQ-C becomes QDQ::C.
function(qdq_export component)
  foreach(library IN LISTS ARGN)
    string(REGEX REPLACE "^QDQ|-" "" name ${library})
    set_target_properties(${library} PROPERTIES EXPORT_NAME ${name})
    get_target_property(type ${library} TYPE)
    if(type STREQUAL STATIC_LIBRARY)
      target_compile_features(${library} INTERFACE cxx_std_17)
    endif()
  endforeach()
  install(TARGETS ${ARGN} EXPORT QDQ${component}Targets
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT QDQ${component}Targets NAMESPACE QDQ:: DESTINATION ${package_dir})
endfunction()

# Apart, so that a project that only runs artifacts need not have MLIR.
set(runtime QDQTarget QDQRuntime QDQCAPIRuntime QDQRuntime-C)
set(compiler
  QDQDialect QDQAtenDialect QDQBuilders QDQInterfaces QDQAnalysis QDQRecipe QDQTransforms
  QDQConversion QDQProgram QDQImport QDQCodegenIR QDQCodegenTransforms QDQCodegenEmit
  QDQCodegenHost QDQCodegenCPU QDQCodegenCUDA QDQCodegen QDQExecution QDQCalibration QDQReport
  QDQTraining QDQCompiler QDQCAPICompiler QDQ-C)
qdq_export(Runtime ${runtime})
qdq_export(Compiler ${compiler})

set(programs quant-compile quant-import quant-opt quant-run QDQPlugin)
set_property(TARGET ${programs} QDQ-C APPEND PROPERTY INSTALL_RPATH ${LLVM_LIBRARY_DIR})
install(TARGETS ${programs} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
add_custom_target(qdq-installable DEPENDS ${runtime} ${compiler} ${programs})

install(DIRECTORY include/ ${PROJECT_BINARY_DIR}/include/ TYPE INCLUDE
  FILES_MATCHING PATTERN *.h PATTERN *.h.inc PATTERN *.td PATTERN CMakeFiles EXCLUDE)

configure_package_config_file(cmake/QDQConfig.cmake.in QDQConfig.cmake
  INSTALL_DESTINATION ${package_dir}
  PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR)
# A release breaks no program that was written against an earlier one.
write_basic_package_version_file(QDQConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES
  ${PROJECT_BINARY_DIR}/QDQConfig.cmake ${PROJECT_BINARY_DIR}/QDQConfigVersion.cmake
  DESTINATION ${package_dir})
