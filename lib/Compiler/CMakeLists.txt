qdq_library(QDQCompiler
  Calibrator.cpp
  Compiler.cpp
  Executable.cpp
  FoldWeights.cpp
  Registration.cpp
  Session.cpp
  LINK QDQCodegenCPU QDQImport QDQTransforms)
