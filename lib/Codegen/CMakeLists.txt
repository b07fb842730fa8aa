qdq_library(QDQCodegenCommon
  Common/FormKernels.cpp
  Common/GeneralizeTensorOps.cpp
  Common/Grouping.cpp
  Common/HoistConstants.cpp
  Common/Kernels.cpp
  Common/NormalizeLinalg.cpp
  Common/SizeChecks.cpp
  LINK QDQAnalysis QDQUtils)

qdq_library(QDQCodegenCPU
  CPU/ApproximateMath.cpp
  CPU/CPUDialect.cpp
  CPU/CheckDevices.cpp
  CPU/ContractionKernel.cpp
  CPU/DecodedWeights.cpp
  CPU/EmitKernels.cpp
  CPU/GlobalMemory.cpp
  CPU/KernelBuilder.cpp
  CPU/LaneEmitter.cpp
  CPU/Layout.cpp
  CPU/LowerDot.cpp
  CPU/LowerServices.cpp
  CPU/Multiply.cpp
  CPU/NativeCode.cpp
  CPU/PackWeights.cpp
  CPU/Pipelines.cpp
  CPU/PlanMemory.cpp
  CPU/RowKernel.cpp
  LINK QDQCodegenCommon QDQConversion QDQRuntime QDQTransforms lldELF lldCommon)
