qdq_library(QDQUtils
  LinalgBuilders.cpp
  Program.cpp
  RuntimeTypes.cpp
  Sizes.cpp
  Slices.cpp
  LINK QDQAtenDialect)
