//===- IntFormat.cpp - Affine integers of 2 to 8 bits ---------------------===//

#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::qdq;

/// PyTorch's floor: the reciprocal is finite, and an all-zero block stays zero.
static constexpr float kLeastScale = 0x1p-23F;

LogicalResult
IntFormatAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                      unsigned width, bool) {
  // (C1)
  if (width < 2 || width > 8)
    return emitError() << "an integer format has 2 to 8 bits, but got "
                       << width;
  return success();
}

Attribute IntFormatAttr::parse(AsmParser &parser, Type) {
  SMLoc loc = parser.getCurrentLocation();
  unsigned width = 0;
  if (parser.parseLess() || parser.parseInteger(width))
    return {};
  bool isUnsigned = succeeded(parser.parseOptionalComma());
  if ((isUnsigned && parser.parseKeyword("unsigned")) || parser.parseGreater())
    return {};
  return parser.getChecked<IntFormatAttr>(loc, parser.getContext(), width,
                                          isUnsigned);
}

void IntFormatAttr::print(AsmPrinter &printer) const {
  printer << '<' << getWidth() << (getIsUnsigned() ? ", unsigned>" : ">");
}

static CodeRange getRange(IntFormatAttr format) {
  int64_t count = int64_t{1} << format.getWidth();
  int64_t lo = format.getIsUnsigned() ? 0 : -count / 2;
  return {lo, lo + count - 1};
}

FormatTraits IntFormatAttr::getTraits() const {
  return {Scaling::Range, GradientRule::Mask, getWidth(), !getIsUnsigned()};
}

std::optional<CodeRange> IntFormatAttr::getAffineRange() const {
  return getRange(*this);
}

std::string IntFormatAttr::getUserName() const {
  return (getIsUnsigned() ? "uint" : "int") + std::to_string(getWidth());
}

bool IntFormatAttr::needsZeroPoint(bool symmetric) const {
  return !symmetric || getIsUnsigned();
}

static Value f32(ImplicitLocOpBuilder &b, double value) {
  return arith::ConstantOp::create(
      b, b.getF32FloatAttr(static_cast<float>(value)));
}

/// Clamps as a float, because converting one beyond i32 is undefined.
static Value emitClampedInteger(ImplicitLocOpBuilder &b, Value whole,
                                CodeRange range) {
  whole = arith::MaxNumFOp::create(b, whole, f32(b, range.lo));
  whole = arith::MinNumFOp::create(b, whole, f32(b, range.hi));
  return arith::FPToSIOp::create(b, b.getI32Type(), whole);
}

static Value emitSteps(ImplicitLocOpBuilder &b, Value real, Value scale) {
  Value reciprocal = arith::DivFOp::create(b, f32(b, 1), scale);
  return arith::MulFOp::create(b, real, reciprocal);
}

static Value emitUnclampedCode(ImplicitLocOpBuilder &b, Value real,
                               QuantParams params) {
  Value rounded =
      math::RoundEvenOp::create(b, emitSteps(b, real, params.scale));
  if (!params.zeroPoint)
    return rounded;
  return arith::AddFOp::create(
      b, rounded, arith::SIToFPOp::create(b, b.getF32Type(), params.zeroPoint));
}

Value IntFormatAttr::emitEncode(ImplicitLocOpBuilder &b, Value real,
                                QuantParams params) const {
  Value code = emitClampedInteger(b, emitUnclampedCode(b, real, params),
                                  getRange(*this));
  return arith::TruncIOp::create(b, getStorageType(), code);
}

Value IntFormatAttr::emitDecode(ImplicitLocOpBuilder &b, Value code,
                                QuantParams params) const {
  Value steps;
  if (getIsUnsigned())
    steps = arith::ExtUIOp::create(b, b.getI32Type(), code);
  else
    steps = arith::ExtSIOp::create(b, b.getI32Type(), code);
  if (params.zeroPoint)
    steps = arith::SubIOp::create(b, steps, params.zeroPoint);
  return arith::MulFOp::create(
      b, arith::SIToFPOp::create(b, b.getF32Type(), steps), params.scale);
}

/// The code never leaves f32, which holds it exactly.
Value IntFormatAttr::emitRounding(ImplicitLocOpBuilder &b, Value real,
                                  QuantParams params) const {
  // A comparison, which unlike `maxnumf` keeps NaN.
  auto limit = [&](Value code, arith::CmpFPredicate isBeyond,
                   double end) -> Value {
    return arith::SelectOp::create(
        b, arith::CmpFOp::create(b, isBeyond, code, f32(b, end)), f32(b, end),
        code);
  };
  CodeRange range = getRange(*this);
  Value code = emitUnclampedCode(b, real, params);
  code = limit(limit(code, arith::CmpFPredicate::OLT, range.lo),
               arith::CmpFPredicate::OGT, range.hi);
  // Adding 0 turns -0 into the 0 that a code decodes to.
  Value steps =
      params.zeroPoint
          ? Value(arith::SubFOp::create(
                b, code,
                arith::SIToFPOp::create(b, b.getF32Type(), params.zeroPoint)))
          : arith::AddFOp::create(b, code, f32(b, 0));
  return arith::MulFOp::create(b, steps, params.scale);
}

Value IntFormatAttr::emitGradient(ImplicitLocOpBuilder &b, Value gradient,
                                  Value real, QuantParams params) const {
  CodeRange range = getRange(*this);
  Value code = emitUnclampedCode(b, real, params);
  Value fromLo = arith::CmpFOp::create(b, arith::CmpFPredicate::OGE, code,
                                       f32(b, range.lo));
  Value upToHi = arith::CmpFOp::create(b, arith::CmpFPredicate::OLE, code,
                                       f32(b, range.hi));
  Value inRange = arith::AndIOp::create(b, fromLo, upToHi);
  return arith::SelectOp::create(b, inRange, gradient, f32(b, 0));
}

Value IntFormatAttr::emitScaleDerivative(ImplicitLocOpBuilder &b, Value real,
                                         QuantParams params) const {
  Value wholeSteps =
      emitDecode(b, emitEncode(b, real, params), {f32(b, 1), params.zeroPoint});
  Value stepsInRange =
      emitGradient(b, emitSteps(b, real, params.scale), real, params);
  return arith::SubFOp::create(b, wholeSteps, stepsInRange);
}

QuantParams IntFormatAttr::emitParams(ImplicitLocOpBuilder &b, Value min,
                                      Value max, bool symmetric) const {
  CodeRange range = getRange(*this);
  auto emitScale = [&](Value span, double steps) -> Value {
    Value scale = arith::DivFOp::create(b, span, f32(b, steps));
    return arith::MaxNumFOp::create(b, scale, f32(b, kLeastScale));
  };
  double steps = range.hi - range.lo;

  if (symmetric) {
    Value magnitude =
        arith::MaxNumFOp::create(b, arith::NegFOp::create(b, min), max);
    Value scale = emitScale(magnitude, steps / 2);
    if (!getIsUnsigned())
      return {scale, nullptr};
    return {scale, arith::ConstantIntOp::create(b, (range.hi + 1) / 2, 32)};
  }

  Value scale = emitScale(arith::SubFOp::create(b, max, min), steps);
  Value minCode =
      math::RoundEvenOp::create(b, arith::DivFOp::create(b, min, scale));
  Value zeroPoint = arith::SubFOp::create(b, f32(b, range.lo), minCode);
  return {scale, emitClampedInteger(b, zeroPoint, range)};
}
