qdq_library(QDQCompiler
  Compiler.cpp
  GenerationStep.cpp
  Job.cpp
  Passes.cpp
  Registration.cpp
  Session.cpp
  SourcePaths.cpp
  LINK QDQCalibration QDQImport)
