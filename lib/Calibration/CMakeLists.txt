qdq_library(QDQCalibration
  Batches.cpp
  Calibrator.cpp
  ChooseSchemes.cpp
  ErrorFeedback.cpp
  FeedbackKernels.cpp
  FeatureStatistics.cpp
  GPTQ.cpp
  Hessian.cpp
  Histogram.cpp
  Ladder.cpp
  Probe.cpp
  Quality.cpp
  RangeFinder.cpp
  Smooth.cpp
  WarmStart.cpp
  LINK QDQExecution)
