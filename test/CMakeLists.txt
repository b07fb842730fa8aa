find_package(Python REQUIRED COMPONENTS Interpreter)
find_program(QDQ_LIT NAMES lit lit.py llvm-lit HINTS ${LLVM_TOOLS_BINARY_DIR})
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

add_subdirectory(CudaSim)
add_subdirectory(Fuzz)

add_custom_target(check-qdq
  COMMAND ${QDQ_LIT} --succinct --verbose ${CMAKE_CURRENT_BINARY_DIR}
  DEPENDS qdq-installable QDQCudaSim qdq-reference
  USES_TERMINAL)
