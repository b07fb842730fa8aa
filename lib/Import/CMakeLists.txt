qdq_library(QDQImport
  GraphImporter.cpp
  ImplicitMoves.cpp
  Importer.cpp
  JsonView.cpp
  Mutation.cpp
  Schema.cpp
  SizeExpr.cpp
  SizeScope.cpp
  StoredTensor.cpp
  TrainingOps.cpp
  LINK QDQRuntime QDQUtils)
