qdq_library(QDQRecipe
  Arithmetic.cpp
  LLMCompressorRecipe.cpp
  MaseConfig.cpp
  MaseOperators.cpp
  MaseQuantizers.cpp
  Recipe.cpp
  SparseMLRecipe.cpp
  TomlRecipe.cpp
  WriteRecipe.cpp
  YamlDocument.cpp
  LINK QDQDialect ${YAML_CPP_LIBRARIES})
# Header-only, since the packaged library was built to throw.
target_include_directories(QDQRecipe SYSTEM PRIVATE
  $<TARGET_PROPERTY:tomlplusplus::tomlplusplus,INTERFACE_INCLUDE_DIRECTORIES>)
