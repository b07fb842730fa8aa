qdq_library(QDQBuilders
  AxisOrder.cpp
  Convolution.cpp
  DTypes.cpp
  FloatTypes.cpp
  LinalgBuilders.cpp
  LinalgPrecision.cpp
  Packing.cpp
  Pooling.cpp
  Ranges.cpp
  Scatter.cpp
  Sizes.cpp
  Slices.cpp
  LINK QDQAtenDialect)
