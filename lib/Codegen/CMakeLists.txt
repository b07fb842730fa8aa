qdq_library(QDQCodegenIR
  IR/Callers.cpp
  IR/ConfigChecks.cpp
  IR/Configs.cpp
  IR/Devices.cpp
  IR/FuncOp.cpp
  IR/Generics.cpp
  IR/KernelDialect.cpp
  IR/LoopNest.cpp
  IR/MatmulOp.cpp
  IR/Prologue.cpp
  IR/Reads.cpp
  IR/Softmax.cpp
  IR/Stages.cpp
  LINK QDQBuilders QDQTarget)

qdq_library(QDQCodegenTransforms
  Transforms/CheckDevices.cpp
  Transforms/ConfigureKernels.cpp
  Transforms/CpuConfigs.cpp
  Transforms/Dequantizers.cpp
  Transforms/FoldBatchNorm.cpp
  Transforms/FormKernels.cpp
  Transforms/FreeReduction.cpp
  Transforms/Fusion.cpp
  Transforms/GeneralizeTensorOps.cpp
  Transforms/GpuConfigs.cpp
  Transforms/Grouping.cpp
  Transforms/HoistConstants.cpp
  Transforms/IndependentSamples.cpp
  Transforms/KernelOutliner.cpp
  Transforms/MatchMatmul.cpp
  Transforms/NarrowToSlices.cpp
  Transforms/Narrowing.cpp
  Transforms/NormalizeLinalg.cpp
  Transforms/OutlineControlFlow.cpp
  Transforms/Pipelines.cpp
  Transforms/Prologues.cpp
  Transforms/SinkScalarReads.cpp
  Transforms/SinkViews.cpp
  Transforms/SizeChecks.cpp
  Transforms/SplitReductions.cpp
  Transforms/TargetOptions.cpp
  Transforms/TileFile.cpp
  LINK QDQCodegenIR QDQConversion)

qdq_library(QDQCodegenEmit
  Emit/Approximations.cpp
  Emit/KernelBuilder.cpp
  Emit/LaneArithmetic.cpp
  Emit/LaneBodies.cpp
  Emit/LaneEmitter.cpp
  Emit/LaneMemory.cpp
  Emit/RowPlan.cpp
  Emit/ZeroPoints.cpp
  LINK QDQCodegenIR)

qdq_library(QDQCodegenHost
  Host/ApproximateMath.cpp
  Host/Arena.cpp
  Host/Convention.cpp
  Host/GlobalMemory.cpp
  Host/HostDialect.cpp
  Host/LowerServices.cpp
  Host/NativeCode.cpp
  Host/Pipelines.cpp
  Host/PlanMemory.cpp
  Host/ServiceTable.cpp
  LINK QDQCodegenEmit QDQRuntime ${QDQ_LLD_LIBRARIES})

qdq_library(QDQCodegenCPU
  CPU/Arm/LowerDots.cpp
  CPU/AttentionKernel.cpp
  CPU/BlockProduct.cpp
  CPU/CPUDialect.cpp
  CPU/ColumnKernel.cpp
  CPU/CpuKernel.cpp
  CPU/EmitKernels.cpp
  CPU/Excess.cpp
  CPU/ExcessList.cpp
  CPU/ExpandDots.cpp
  CPU/ExpandTiles.cpp
  CPU/Gemm.cpp
  CPU/GemmEpilogue.cpp
  CPU/GemmRows.cpp
  CPU/Gemv.cpp
  CPU/Indirection.cpp
  CPU/MatmulKernel.cpp
  CPU/Microkernel.cpp
  CPU/Nibbles.cpp
  CPU/OuterProduct.cpp
  CPU/PackWeights.cpp
  CPU/Packing.cpp
  CPU/PanelLayout.cpp
  CPU/Pipelines.cpp
  CPU/Routines.cpp
  CPU/RowKernel.cpp
  CPU/ScatterKernel.cpp
  CPU/SelfCheck.cpp
  CPU/SplitK.cpp
  CPU/StencilKernel.cpp
  CPU/SumGroups.cpp
  CPU/TileProduct.cpp
  CPU/WeightLayouts.cpp
  CPU/X86/LowerDots.cpp
  CPU/X86/LowerTiles.cpp
  LINK QDQCodegenHost QDQCodegenTransforms)

qdq_library(QDQCodegenCUDA
  CUDA/AssignDevices.cpp
  CUDA/Attention.cpp
  CUDA/ByteFields.cpp
  CUDA/ChooseDevices.cpp
  CUDA/DeviceKernel.cpp
  CUDA/EmitKernels.cpp
  CUDA/EmitPTX.cpp
  CUDA/ExpandMath.cpp
  CUDA/Faults.cpp
  CUDA/FlashAttention.cpp
  CUDA/Float8.cpp
  CUDA/Fragments.cpp
  CUDA/Gemm.cpp
  CUDA/Gemv.cpp
  CUDA/KeepState.cpp
  CUDA/Launcher.cpp
  CUDA/LowerToNVVM.cpp
  CUDA/MatmulBuilder.cpp
  CUDA/Pipelines.cpp
  CUDA/PrepareMatmuls.cpp
  CUDA/RaiseFlags.cpp
  CUDA/RowKernel.cpp
  CUDA/ScatterKernel.cpp
  CUDA/ShuffleButterflies.cpp
  CUDA/TeamReducer.cpp
  CUDA/TileEpilogue.cpp
  CUDA/TileLoader.cpp
  CUDA/TileScheduler.cpp
  CUDA/TokenChoice.cpp
  CUDA/WarpMma.cpp
  CUDA/WarpgroupMma.cpp
  CUDA/Widenings.cpp
  LINK QDQCodegenHost QDQCodegenTransforms)
# It works on LLVM's IR, whose names clash with MLIR's.
set_source_files_properties(CUDA/ByteFields.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON)

qdq_library(QDQCodegen
  Pipelines.cpp
  LINK QDQCodegenCPU QDQCodegenCUDA)
