qdq_python_package_dir(nanobind_dir nanobind)
find_package(nanobind CONFIG REQUIRED PATHS ${nanobind_dir}/cmake NO_DEFAULT_PATH)

if(QDQ_WHEEL)
  # In split mode the extension keeps to the stable ABI, and so one wheel serves every
  # Python. What depends on the version comes from the package nanobind-backend.
  set(split_mode BACKEND_MODULE nanobind_backend)
endif()
nanobind_add_module(QDQPython NB_SUPPRESS_WARNINGS ${split_mode}
  Artifact.cpp Compiler.cpp Hooks.cpp Native.cpp Pt2.cpp Run.cpp Training.cpp)
qdq_unify(QDQPython)
target_link_libraries(QDQPython PRIVATE ${QDQ_COMPILER_FOR_PYTHON})
target_include_directories(QDQPython SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
# Other extensions may hold another LLVM, so export nothing but the module.
target_link_options(QDQPython PRIVATE -Wl,--exclude-libs,ALL)
set_target_properties(QDQPython PROPERTIES OUTPUT_NAME _native)
if(NOT QDQ_WHEEL)
  # Beside the sources, where an editable install finds it.
  set_target_properties(QDQPython PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/qdq)
endif()
