qdq_library(QDQCompiler
  Calibrator.cpp
  Compiler.cpp
  Executable.cpp
  FoldWeights.cpp
  KernelCache.cpp
  Registration.cpp
  Session.cpp
  TrainingKernel.cpp
  LINK QDQCodegenCPU QDQImport QDQTransforms)
