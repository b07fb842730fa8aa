add_library(QDQCAPIRuntime STATIC Runtime.cpp)
target_link_libraries(QDQCAPIRuntime PUBLIC QDQRuntime)

qdq_library(QDQCAPICompiler
  Compiler.cpp
  Training.cpp
  LINK QDQCAPIRuntime QDQCompiler)
