qdq_library(QDQImport
  GraphImporter.cpp
  ImplicitMoves.cpp
  Importer.cpp
  JsonView.cpp
  Mutation.cpp
  Schema.cpp
  SizeExpr.cpp
  SizeScope.cpp
  TrainingOps.cpp
  LINK QDQRuntime QDQUtils)
