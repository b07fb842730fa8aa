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
inline constexpr StringLiteral kStateAttrName = "qdq.state";
inline constexpr StringLiteral kRoleAttrName = "qdq.role";
inline constexpr StringLiteral kModuleAttrName = "qdq.module";
inline constexpr StringLiteral kClassesAttrName = "qdq.classes";
inline constexpr StringLiteral kCallAttrName = "qdq.call";
inline constexpr StringLiteral kVariantOfAttrName = "qdq.variant_of";
inline constexpr StringLiteral kWeightsAttrName = "qdq.weights";
inline constexpr StringLiteral kCallSpecAttrName = "qdq.call_spec";
inline constexpr StringLiteral kFallbackAttrName = "qdq.fallback";
inline constexpr StringLiteral kAutocastAttrName = "qdq.autocast_dtype";
inline constexpr StringLiteral kImplicitCastAttrName = "qdq.implicit_cast";
inline constexpr StringLiteral kClippingAttrName = "qdq.clipping";
inline constexpr StringLiteral kSmoothingAttrName = "qdq.smoothing";
inline constexpr StringLiteral kGPTQAttrName = "qdq.gptq";
inline constexpr StringLiteral kChoiceAttrName = "qdq.choice";
inline constexpr StringLiteral kMethodsAttrName = "qdq.methods";
inline constexpr StringLiteral kFoldedAttrName = "qdq.folded";
inline constexpr StringLiteral kRecipeAttrName = "qdq.recipe";
inline constexpr StringLiteral kSkippedAttrName = "qdq.skipped";
inline constexpr StringLiteral kLayerAttrName = "qdq.layer";

/// The entry of a block shape that stands for a whole axis.
inline constexpr int64_t kWholeAxis = -1;

/// The sign, integer and fraction bits of one element, as f32.
struct Widths {
  Value sign = nullptr;
  Value integer = nullptr;
  Value fraction = nullptr;
};

/// What a format needs to know besides an element's value.
struct QuantParams {
  Value scale;
  /// Null for 0.
  Value zeroPoint;
  /// The element's index along the last axis, for a format with digits.
  Value position = nullptr;
  /// Where they are set, they replace the format's own.
  Widths widths = {};
};

/// The least and the greatest code of an integer format.
struct CodeRange {
  int64_t lo;
  int64_t hi;
  /// What one step of the code is worth at the scale 1.
  double unit = 1;
};

/// Where a format's scale comes from.
enum class Scaling : uint8_t {
  /// Any range will do: that of the value, a calibrated one or a learned one.
  Range,
  /// The format derives it from the very block that it rounds.
  Own,
  /// The format has none, and its emitters ignore it.
  None,
};

/// What a format does to a gradient.
enum class GradientRule : uint8_t {
  Other,
  /// It passes each element, or zeroes it.
  Mask,
  Identity,
};

struct FormatTraits {
  Scaling scaling = Scaling::Range;
  GradientRule gradient = GradientRule::Other;
  /// The bits of a code. A format with 0 can only be simulated.
  unsigned codeWidth = 8;
  bool hasSignedCodes = false;
  /// How many elements share their parameters by default; 0 for a whole row.
  int64_t groupSize = 0;
  /// How many means of a block replace its range in choosing the parameters.
  unsigned numMeans = 0;
  /// Whether it reads `QuantParams::widths`, and whether training learns them.
  bool takesWidths = false;
  bool learnsWidths = false;
};

/// How a run of codes along the last axis makes one index: as the sum of each
/// code, which is below its radix, times its place.
struct Digits {
  SmallVector<int64_t> radices;
  SmallVector<int64_t> places;
  /// Of the index, in bits.
  unsigned indexWidth = 0;
};

/// The type with one f32 per block of `real`; `block` is null for one block.
RankedTensorType getScaleType(RankedTensorType real, DenseI64ArrayAttr block);

/// The type of the zero point that goes with a scale.
Type getZeroPointType(Type scaleType);

/// The name of a format for `lookupFormat`; empty for another dialect's.
std::string nameFormat(Attribute format);

} // namespace mlir::qdq

#include "qdq/Dialect/QDQ/IR/FormatInterface.h.inc"
#include "qdq/Dialect/QDQ/IR/QDQDialect.h.inc"
#include "qdq/Dialect/QDQ/IR/QDQEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "qdq/Dialect/QDQ/IR/QDQAttrs.h.inc"

#define GET_OP_CLASSES
#include "qdq/Dialect/QDQ/IR/QDQOps.h.inc"

namespace mlir::qdq {

/// The format that users call `name`, in any letter case: a short name such as
/// `uint4`, or an attribute without its `#qdq.`. Null after an error at `loc`,
/// whose list of short names ends with `otherChoices`.
FormatAttr lookupFormat(StringRef name, Location loc,
                        StringRef otherChoices = "");

/// Whether the format has codes; else it can only be simulated.
inline bool hasCodes(FormatAttr format) {
  return format.getTraits().codeWidth != 0;
}

/// Whether the scales of the blocks are codes that share a scale in turn.
inline bool hasTensorScale(FormatAttr format) {
  FormatAttr ofScales = format.getScaleFormat();
  return ofScales && ofScales.getTraits().scaling == Scaling::Range;
}

/// Whether `qdq.choose_params` can search for the scales of the format.
inline bool canSearchScales(FormatAttr format, bool symmetric) {
  return !format.needsZeroPoint(symmetric) &&
         (format.getTraits().scaling == Scaling::Range ||
          isa<MXFormatAttr>(format));
}

/// The device that the IR states for `value` itself, or null.
DeviceAttr getDeclaredDevice(Value value);

/// The element type of a tensor of floats; null for any other value.
FloatType getFloatType(Value value);

/// Whether `op`, which may be null, is a cast that QDQ inserted.
bool isImplicitCast(Operation *op);

/// Whether a search gives these scales, or has given them. They fit bf16, and
/// may be negative.
bool isSearchedScale(Value scale);

/// What `value` was before any transfer or implicit cast.
Value skipMoves(Value value);

/// The path of the module that made `op`: its `qdq.module` attribute, else the
/// name in its location. Empty for the root module, or if unknown.
StringRef getModulePath(Operation *op);

/// The name in `loc`, which is where a module path survives rewrites.
StringRef getModulePath(Location loc);

/// " in module 'path'" for a message about `op`, or nothing.
std::string describeModule(Operation *op);

} // namespace mlir::qdq

#endif // QDQ_DIALECT_QDQ_IR_QDQ_H
