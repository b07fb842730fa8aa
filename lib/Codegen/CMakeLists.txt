qdq_library(QDQCodegenCommon
  Common/Approximations.cpp
  Common/Decoders.cpp
  Common/FormKernels.cpp
  Common/GeneralizeTensorOps.cpp
  Common/Grouping.cpp
  Common/HoistConstants.cpp
  Common/KernelBuilder.cpp
  Common/Kernels.cpp
  Common/LaneEmitter.cpp
  Common/NarrowToSlices.cpp
  Common/NormalizeLinalg.cpp
  Common/Pipelines.cpp
  Common/Reads.cpp
  Common/RowPlan.cpp
  Common/SinkViews.cpp
  Common/SizeChecks.cpp
  Common/Stages.cpp
  LINK QDQAnalysis QDQConversion QDQTransforms QDQUtils)

qdq_library(QDQCodegenCPU
  CPU/ApproximateMath.cpp
  CPU/AttentionKernel.cpp
  CPU/CPUDialect.cpp
  CPU/CheckDevices.cpp
  CPU/ColumnKernel.cpp
  CPU/ContractionKernel.cpp
  CPU/DecodingRow.cpp
  CPU/EmitKernels.cpp
  CPU/GlobalMemory.cpp
  CPU/HostKernel.cpp
  CPU/Layout.cpp
  CPU/LowerDot.cpp
  CPU/LowerServices.cpp
  CPU/Multiply.cpp
  CPU/NativeCode.cpp
  CPU/PackWeights.cpp
  CPU/Packing.cpp
  CPU/Pipelines.cpp
  CPU/PlanMemory.cpp
  CPU/Product.cpp
  CPU/ProductStage.cpp
  CPU/RowKernel.cpp
  CPU/ScatterKernel.cpp
  CPU/SumGroups.cpp
  CPU/WeightLayouts.cpp
  CPU/ServiceTable.cpp
  LINK QDQCodegenCommon QDQRuntime ${QDQ_LLD_LIBRARIES})

qdq_library(QDQCodegenCUDA
  CUDA/AssignDevices.cpp
  CUDA/ByteFields.cpp
  CUDA/ChooseDevices.cpp
  CUDA/Contraction.cpp
  CUDA/DeviceKernel.cpp
  CUDA/EmitKernels.cpp
  CUDA/EmitPTX.cpp
  CUDA/ExpandMath.cpp
  CUDA/Launcher.cpp
  CUDA/LowerToNVVM.cpp
  CUDA/Pipelines.cpp
  CUDA/PrepareContractions.cpp
  CUDA/RowKernel.cpp
  CUDA/ScatterKernel.cpp
  CUDA/ThinKernel.cpp
  CUDA/TiledKernel.cpp
  CUDA/WarpKernel.cpp
  CUDA/WarpgroupKernel.cpp
  LINK QDQCodegenCPU)
# It works on LLVM's IR, whose names clash with MLIR's.
set_source_files_properties(CUDA/ByteFields.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON)
