//===- FSQFormat.cpp - Finite scalar quantization -------------------------===//

#include "qdq/Dialect/QDQ/Formats/Scalar.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

using namespace mlir;
using namespace mlir::qdq;

/// With more, the factor 1.001 would reach past the last level.
static constexpr int64_t kMostLevels = 1000;

namespace {
/// The constants of one dimension.
struct Dimension {
  Dimension(int64_t numLevels, bool clamps)
      : last(numLevels - 1), middle(std::floor(numLevels / 2.0)),
        reach(last * 1.001F / 2), offset(numLevels % 2 == 0 ? 0.5 : 0),
        shift(clamps ? offset / reach
                     : std::atanh(static_cast<double>(offset / reach))),
        step(2 / last), slope(reach / middle) {}

  float last, middle, reach, offset, shift, step, slope;
};

/// Gives the constants of an element's dimension.
class Dimensions {
public:
  Dimensions(ImplicitLocOpBuilder &b, FSQFormatAttr format, Value position)
      : levels(format.getLevels()), clamps(format.getClamps()),
        number(Scalar(b, position) % levels.size()) {}

  Scalar operator[](float Dimension::*constant) const {
    return number.lookUp(llvm::map_to_vector(levels, [&](int64_t count) {
      return Dimension(count, clamps).*constant;
    }));
  }

private:
  ArrayRef<int64_t> levels;
  bool clamps;
  Scalar number;
};
} // namespace

/// `exp(-2 |x|)`, from which both `tanh` and its derivative follow without
/// cancellation near 1.
static Scalar emitDecay(Scalar x) { return (x.abs().atMost(40) * -2).exp(); }

static Scalar emitTanh(Scalar x) {
  Scalar decay = emitDecay(x);
  return ((1 - decay) / (1 + decay)).withSignOf(x);
}

LogicalResult
FSQFormatAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                      ArrayRef<int64_t> levels, bool symmetric, bool) {
  // (C1)
  if (levels.empty())
    return emitError() << "FSQ needs levels";
  int64_t numCodes = 1;
  for (int64_t count : levels) {
    if (count < (symmetric ? 2 : 3) || count > kMostLevels)
      return emitError() << "FSQ takes 3 to 1000 levels, or 2 if it is "
                         << "symmetric, but got " << count;
    numCodes *= count;
    // (C2)
    if (numCodes > int64_t{1} << 31)
      return emitError() << "FSQ has more than 2^31 codes, which an i32 index "
                         << "cannot tell apart";
  }
  return success();
}

FormatTraits FSQFormatAttr::getTraits() const {
  return {Scaling::None, GradientRule::Other,
          llvm::Log2_64_Ceil(*llvm::max_element(getLevels()))};
}

Digits FSQFormatAttr::getDigits() const {
  Digits digits{llvm::to_vector(getLevels()), {1}, /*indexWidth=*/32};
  for (int64_t count : getLevels().drop_back())
    digits.places.push_back(digits.places.back() * count);
  return digits;
}

Value FSQFormatAttr::emitEncode(ImplicitLocOpBuilder &b, Value real,
                                QuantParams params) const {
  Dimensions own(b, *this, params.position);
  Scalar x(b, real);
  auto bound = [&](Scalar y) {
    return getClamps() ? y.clamp(-1, 1) : emitTanh(y);
  };
  Scalar digit =
      getSymmetric()
          ? (own[&Dimension::last] * (bound(x) + 1) * 0.5 + 0.5).floor()
          : (bound(x + own[&Dimension::shift]) * own[&Dimension::reach] -
             own[&Dimension::offset])
                    .roundEven() +
                own[&Dimension::middle];
  return (digit > 0).select(digit, 0).toInteger(
      getStorageType().getIntOrFloatBitWidth());
}

Value FSQFormatAttr::emitDecode(ImplicitLocOpBuilder &b, Value code,
                                QuantParams params) const {
  Dimensions own(b, *this, params.position);
  Scalar digit = Scalar(b, code).toInteger(32, /*isSigned=*/false).toReal();
  if (getSymmetric())
    return own[&Dimension::step] * digit - 1;
  Scalar middle = own[&Dimension::middle];
  return (digit - middle) / middle;
}

Value FSQFormatAttr::emitGradient(ImplicitLocOpBuilder &b, Value gradient,
                                  Value real, QuantParams params) const {
  Dimensions own(b, *this, params.position);
  Scalar x(b, real);
  if (!getSymmetric())
    x = x + own[&Dimension::shift];
  Scalar passed(b, gradient);
  if (getClamps()) {
    passed = (x.abs() <= 1).select(passed, 0);
  } else {
    Scalar decay = emitDecay(x);
    passed = passed * (4 * decay / ((1 + decay) * (1 + decay)));
  }
  return getSymmetric() ? passed : passed * own[&Dimension::slope];
}
