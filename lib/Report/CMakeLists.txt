qdq_library(QDQReport
  Comparison.cpp
  DescribeLayers.cpp DescribeStorage.cpp
  LINK QDQCalibration)
