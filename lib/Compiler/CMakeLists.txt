qdq_library(QDQCompiler
  Calibrator.cpp
  Compiler.cpp
  EmbedWeights.cpp
  Entries.cpp
  Executable.cpp
  FoldWeights.cpp
  KernelCache.cpp
  Quantizers/Codebooks.cpp
  Quantizers/FourBit.cpp
  Quantizers/KernelBody.cpp
  Quantizers/Scales.cpp
  Quantizers/Widths.cpp
  Registration.cpp
  Session.cpp
  ToQuant.cpp
  TrainingKernel.cpp
  LINK QDQCodegenCUDA QDQImport QDQTransforms)
