qdq_library(QDQDialect
  QDQ/Formats/BinaryFormat.cpp
  QDQ/Formats/BlockFormat.cpp
  QDQ/Formats/ExponentFormat.cpp
  QDQ/Formats/FSQFormat.cpp
  QDQ/Formats/FixedFormat.cpp
  QDQ/Formats/FloatFormat.cpp
  QDQ/Formats/HGQFormat.cpp
  QDQ/Formats/IntFormat.cpp
  QDQ/Formats/LFQFormat.cpp
  QDQ/Formats/LogFormat.cpp
  QDQ/Formats/MXFormat.cpp
  QDQ/Formats/MinifloatFormat.cpp
  QDQ/Formats/NVFP4Format.cpp
  QDQ/Formats/Names.cpp
  QDQ/Formats/Scalar.cpp
  QDQ/Formats/TableFormat.cpp
  QDQ/Formats/TernaryFormat.cpp
  QDQ/IR/CalibrationAttrs.cpp
  QDQ/IR/DeviceAttr.cpp
  QDQ/IR/Generation.cpp
  QDQ/IR/QDQBytecode.cpp
  QDQ/IR/QDQCanonicalize.cpp
  QDQ/IR/QDQDialect.cpp
  QDQ/IR/QDQOps.cpp)

qdq_library(QDQAtenDialect
  Aten/AtenOps.cpp
  Aten/AtenSyntax.cpp
  LINK QDQDialect)

qdq_library(QDQAnalysis
  QDQ/Analysis/Describe.cpp
  QDQ/Analysis/Globals.cpp
  QDQ/Analysis/Origins.cpp
  QDQ/Analysis/Placement.cpp
  QDQ/Analysis/PlacementGraph.cpp
  LINK QDQInterfaces QDQBuilders)

qdq_library(QDQTransforms
  QDQ/Transforms/AbsorbBroadcasts.cpp
  QDQ/Transforms/Autocast.cpp
  QDQ/Transforms/AutocastModes.cpp
  QDQ/Transforms/Convert.cpp
  QDQ/Transforms/Features.cpp
  QDQ/Transforms/FloatLeftovers.cpp
  QDQ/Transforms/FunctionRetyper.cpp
  QDQ/Transforms/InsertFakeQuant.cpp
  QDQ/Transforms/IntegerContraction.cpp
  QDQ/Transforms/IntegerWindows.cpp
  QDQ/Transforms/LabelLayers.cpp
  QDQ/Transforms/Layers.cpp
  QDQ/Transforms/Methods.cpp
  QDQ/Transforms/NaNRows.cpp
  QDQ/Transforms/Operators.cpp
  QDQ/Transforms/Place.cpp
  QDQ/Transforms/Preconditioner.cpp
  QDQ/Transforms/Presets.cpp
  QDQ/Transforms/QuantizeState.cpp
  QDQ/Transforms/TrainingPlan.cpp
  QDQ/Transforms/Transfers.cpp
  QDQ/Transforms/VerifyDTypes.cpp
  QDQ/Transforms/VerifyPlacement.cpp
  QDQ/Transforms/WidenQuantized.cpp
  LINK QDQAnalysis QDQInterfaces QDQRecipe QDQBuilders)
