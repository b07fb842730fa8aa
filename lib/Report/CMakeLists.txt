qdq_library(QDQReport
  Comparison.cpp
  DescribeLayers.cpp
  LINK QDQCalibration)
