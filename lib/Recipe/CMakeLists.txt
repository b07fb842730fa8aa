qdq_library(QDQRecipe
  Recipe.cpp
  TomlRecipe.cpp
  LINK QDQDialect)
# Header-only, since the packaged library was built to throw.
target_include_directories(QDQRecipe SYSTEM PRIVATE
  $<TARGET_PROPERTY:tomlplusplus::tomlplusplus,INTERFACE_INCLUDE_DIRECTORIES>)
