//===- QDQ.h - The qdq dialect ----------------------------------*- C++ -*-===//

#ifndef QDQ_DIALECT_QDQ_IR_QDQ_H
#define QDQ_DIALECT_QDQ_IR_QDQ_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace mlir::qdq {

/// Attributes that QDQ puts on other dialects' ops; see the dialect's page.
inline constexpr StringLiteral kDeviceAttrName = "qdq.device";
inline constexpr StringLiteral kWeightAttrName = "qdq.weight";
inline constexpr StringLiteral kNameAttrName = "qdq.name";
inline constexpr StringLiteral kModuleAttrName = "qdq.module";
inline constexpr StringLiteral kClassesAttrName = "qdq.classes";
inline constexpr StringLiteral kCallAttrName = "qdq.call";
inline constexpr StringLiteral kVariantOfAttrName = "qdq.variant_of";
inline constexpr StringLiteral kWeightsAttrName = "qdq.weights";
inline constexpr StringLiteral kCallSpecAttrName = "qdq.call_spec";
inline constexpr StringLiteral kFallbackAttrName = "qdq.fallback";
inline constexpr StringLiteral kAutocastAttrName = "qdq.autocast_dtype";
inline constexpr StringLiteral kImplicitCastAttrName = "qdq.implicit_cast";

/// The entry of a block shape that stands for a whole axis.
inline constexpr int64_t kWholeAxis = -1;

/// A scale and a zero point, which is null for 0.
struct QuantParams {
  Value scale;
  Value zeroPoint;
};

/// The least and the greatest code of an integer format.
struct CodeRange {
  int64_t lo;
  int64_t hi;
};

/// The type with one f32 per block of `real`; `block` is null for one block.
RankedTensorType getScaleType(RankedTensorType real, DenseI64ArrayAttr block);

/// The type of the zero point that goes with a scale.
Type getZeroPointType(Type scaleType);

} // namespace mlir::qdq

#include "qdq/Dialect/QDQ/IR/FormatInterface.h.inc"
#include "qdq/Dialect/QDQ/IR/QDQDialect.h.inc"
#include "qdq/Dialect/QDQ/IR/QDQEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "qdq/Dialect/QDQ/IR/QDQAttrs.h.inc"

#define GET_OP_CLASSES
#include "qdq/Dialect/QDQ/IR/QDQOps.h.inc"

namespace mlir::qdq {

/// The format that users call `name`, such as `uint4`, in any letter case. Null
/// after an error at `loc`, whose list of choices ends with `otherChoices`.
FormatAttr lookupFormat(StringRef name, Location loc,
                        StringRef otherChoices = "");

/// The device that the IR states for `value` itself, or null.
DeviceAttr getDeclaredDevice(Value value);

/// The element type of a tensor of floats; null for any other value.
FloatType getFloatType(Value value);

/// Whether `op`, which may be null, is a cast that QDQ inserted.
bool isImplicitCast(Operation *op);

/// The path of the module that made `op`: its `qdq.module` attribute, else the
/// name in its location. Empty for the root module, or if unknown.
StringRef getModulePath(Operation *op);

/// The name in `loc`, which is where a module path survives rewrites.
StringRef getModulePath(Location loc);

/// " in module 'path'" for a message about `op`, or nothing.
std::string describeModule(Operation *op);

} // namespace mlir::qdq

#endif // QDQ_DIALECT_QDQ_IR_QDQ_H
