qdq_library(QDQExecution
  EmbedWeights.cpp
  Executable.cpp
  FoldWeights.cpp
  Interrupt.cpp
  Signature.cpp
  LINK QDQCodegen QDQProgram)
