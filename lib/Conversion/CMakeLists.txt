qdq_library(QDQConversion
  AtenToLinalg/AtenToLinalg.cpp
  AtenToLinalg/Creation.cpp
  AtenToLinalg/Fallback.cpp
  AtenToLinalg/Indexing.cpp
  AtenToLinalg/Lowering.cpp
  AtenToLinalg/Pointwise.cpp
  AtenToLinalg/Reductions.cpp
  AtenToLinalg/Views.cpp
  LowerToLinalg.cpp
  QDQToLinalg/QDQToLinalg.cpp
  QDQToLinalg/Statistics.cpp
  LINK QDQInterfaces QDQUtils)
