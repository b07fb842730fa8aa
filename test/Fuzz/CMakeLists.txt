# Compiled in every build, so that it keeps up with the readers.
add_library(QDQFuzzTargets OBJECT JsonMutator.cpp quant-fuzz.cpp)
target_link_libraries(QDQFuzzTargets PUBLIC QDQCompiler nlohmann_json::nlohmann_json)
add_dependencies(QDQFuzzTargets qdq-headers)
qdq_unify(QDQFuzzTargets)

if(QDQ_SANITIZE)
  add_executable(quant-fuzz EXCLUDE_FROM_ALL)
  target_link_libraries(quant-fuzz PRIVATE QDQFuzzTargets)
  target_link_options(quant-fuzz PRIVATE -fsanitize=fuzzer)
  # Counting coverage costs time, so only the readers do.
  foreach(library QDQDialect QDQImport QDQRecipe QDQRuntime)
    target_compile_options(${library} PRIVATE -fsanitize=fuzzer-no-link)
    set_target_properties(${library} PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
  endforeach()
endif()
