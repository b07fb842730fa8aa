qdq_library(QDQUtils
  Describe.cpp
  FloatTypes.cpp
  Globals.cpp
  LinalgBuilders.cpp
  LinalgPrecision.cpp
  Program.cpp
  RuntimeTypes.cpp
  Sizes.cpp
  Slices.cpp
  LINK QDQAtenDialect)
