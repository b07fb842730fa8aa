qdq_library(QDQUtils
  AxisOrder.cpp
  Convolution.cpp
  Describe.cpp
  FloatTypes.cpp
  Globals.cpp
  Histogram.cpp
  LinalgBuilders.cpp
  LinalgPrecision.cpp
  Packing.cpp
  Pooling.cpp
  Program.cpp
  Ranges.cpp
  RuntimeTypes.cpp
  Scatter.cpp
  Sizes.cpp
  Slices.cpp
  LINK QDQAtenDialect QDQRuntime)
