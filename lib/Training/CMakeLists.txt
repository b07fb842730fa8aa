qdq_library(QDQTraining
  Codebooks.cpp
  FourBit.cpp
  Fused.cpp
  KernelBody.cpp
  KernelCache.cpp
  Scales.cpp
  TrainingKernel.cpp
  Widths.cpp
  LINK QDQExecution)
