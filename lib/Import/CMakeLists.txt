qdq_library(QDQImport
  GraphImporter.cpp
  ImplicitMoves.cpp
  Importer.cpp
  LibTorch.cpp
  Mutation.cpp
  Pt2Archive.cpp
  ReadPt2.cpp
  Recurrent.cpp
  Schema.cpp
  SizeExpr.cpp
  SizeScope.cpp
  StoredTensor.cpp
  TrainingOps.cpp
  ZipDirectory.cpp
  LINK QDQProgram ${CMAKE_DL_LIBS})
