qdq_library(QDQDialect
  QDQ/Formats/IntFormat.cpp
  QDQ/IR/DeviceAttr.cpp
  QDQ/IR/QDQBytecode.cpp
  QDQ/IR/QDQCanonicalize.cpp
  QDQ/IR/QDQDialect.cpp
  QDQ/IR/QDQOps.cpp)

qdq_library(QDQAtenDialect
  Aten/AtenOps.cpp
  Aten/AtenSyntax.cpp
  LINK QDQDialect)

qdq_library(QDQAnalysis
  QDQ/Analysis/Origins.cpp
  LINK QDQDialect)

qdq_library(QDQTransforms
  QDQ/Transforms/Convert.cpp
  QDQ/Transforms/InsertFakeQuant.cpp
  QDQ/Transforms/IntegerContraction.cpp
  LINK QDQAnalysis QDQInterfaces QDQRecipe QDQUtils)
