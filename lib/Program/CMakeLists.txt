qdq_library(QDQProgram
  JsonView.cpp
  Program.cpp
  ReadProgram.cpp
  RuntimeTypes.cpp
  LINK QDQBuilders QDQRuntime)
