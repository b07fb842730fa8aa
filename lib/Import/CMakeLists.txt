qdq_library(QDQImport
  GraphImporter.cpp
  ImplicitMoves.cpp
  Importer.cpp
  JsonView.cpp
  LibTorch.cpp
  Mutation.cpp
  Pt2Archive.cpp
  ReadPt2.cpp
  Schema.cpp
  SizeExpr.cpp
  SizeScope.cpp
  StoredTensor.cpp
  TrainingOps.cpp
  ZipDirectory.cpp
  LINK QDQRuntime QDQUtils ${CMAKE_DL_LIBS})
