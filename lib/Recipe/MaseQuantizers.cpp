//===- MaseQuantizers.cpp - MASE's quantizers, by its names ---------------===//

#include "qdq/Recipe/Mase.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qdq;
namespace json = llvm::json;

namespace {
/// Reports the first bad parameter, and then gives defaults.
class MaseParams {
public:
  MaseParams(json::Object &params, Location loc, StringRef prefix)
      : params(params), loc(loc), prefix(prefix) {}

  json::Value take(StringRef key);
  std::optional<int> takeOptional(StringRef key);
  int takeInteger(StringRef key, std::optional<int> byDefault = std::nullopt);
  bool takeFlag(StringRef key, bool byDefault);
  SmallVector<int64_t> takeLengths(StringRef key, std::optional<int> byDefault);
  void refuse(StringRef key, const Twine &reason);

  template <typename AttrTy, typename... Args>
  FormatAttr build(Args... args) {
    if (hasFailed)
      return nullptr;
    return AttrTy::getChecked([&] { return emitError(loc); }, loc.getContext(),
                              args...);
  }
  MLIRContext *getContext() { return loc.getContext(); }

  bool hasFailed = false;

private:
  json::Object &params;
  Location loc;
  StringRef prefix;
};
} // namespace

std::optional<bool> qdq::getMaseFlag(const json::Value &value) {
  std::optional<int64_t> number = value.getAsInteger();
  if (number == 0 || number == 1)
    return number == 1;
  return value.getAsBoolean();
}

void MaseParams::refuse(StringRef key, const Twine &reason) {
  if (!std::exchange(hasFailed, true))
    emitError(loc) << "'" << prefix << key << "' " << reason;
}

json::Value MaseParams::take(StringRef key) {
  json::Value value = std::move(params[key]);
  params.erase(key);
  return value;
}

std::optional<int> MaseParams::takeOptional(StringRef key) {
  json::Value value = take(key);
  std::optional<int64_t> number = value.getAsInteger();
  if (number && llvm::isInt<24>(*number))
    return *number;
  if (!value.getAsNull())
    refuse(key, llvm::formatv("must be a small integer, but is {0}", value));
  return std::nullopt;
}

int MaseParams::takeInteger(StringRef key, std::optional<int> byDefault) {
  std::optional<int> number = takeOptional(key);
  if (!number && !byDefault)
    refuse(key, "is missing");
  return number.value_or(byDefault.value_or(0));
}

bool MaseParams::takeFlag(StringRef key, bool byDefault) {
  json::Value value = take(key);
  if (!value.getAsNull() && !getMaseFlag(value))
    refuse(key, llvm::formatv("must be true or false, but is {0}", value));
  return getMaseFlag(value).value_or(byDefault);
}

SmallVector<int64_t> MaseParams::takeLengths(StringRef key,
                                             std::optional<int> byDefault) {
  json::Value value = take(key);
  if (value.getAsNull())
    return {takeInteger(key, byDefault)};
  SmallVector<int64_t> lengths;
  for (const json::Value &item :
       value.getAsArray() ? *value.getAsArray() : json::Array{value}) {
    int64_t length = lengths.emplace_back(item.getAsInteger().value_or(0));
    if (length != kWholeAxis && (length < 1 || length > kLongestGroup))
      refuse(key, llvm::formatv("must hold lengths or -1, but is {0}", value));
  }
  return lengths;
}

template <Rounding Mode>
static Scheme readMaseInteger(MaseParams &params) {
  int width = params.takeInteger("width");
  int fraction = params.takeInteger("frac_width", width / 2);
  int sign = params.takeFlag("is_signed", true);
  if (width < 1)
    params.refuse("width", "must be 1 or more");
  return {params.build<FixedFormatAttr>(sign, width - sign - fraction, fraction,
                                        Mode, Overflow::Saturate, true)};
}

template <MinifloatKind Kind>
static Scheme readMaseMinifloat(MaseParams &params) {
  int width = params.takeInteger("width");
  int exponentWidth = params.takeInteger("exponent_width");
  return {params.build<MinifloatFormatAttr>(
      Kind, width, exponentWidth, params.takeOptional("exponent_bias"))};
}

static Scheme readMaseLog(MaseParams &params) {
  int width = params.takeInteger("width");
  return {
      params.build<LogFormatAttr>(width, params.takeOptional("exponent_bias"))};
}

static Scheme getTiled(FormatAttr format, Tiles tiles) {
  Scheme scheme{format};
  scheme.tiles = std::move(tiles);
  return scheme;
}

static Scheme readMaseBlockFloat(MaseParams &params) {
  int width = params.takeInteger("width", 12);
  int exponentWidth = params.takeInteger("exponent_width", 8);
  std::optional<int> bias = params.takeOptional("exponent_bias");
  Tiles tiles{params.takeLengths("block_size", 16),
              params.takeFlag("skip_first_dim", true)};
  return getTiled(params.build<BlockFormatAttr>(BlockKind::Float, width,
                                                exponentWidth, bias),
                  tiles);
}

static Tiles readTiles(MaseParams &params) {
  return {params.takeLengths("block_size", 16),
          params.takeFlag("skip_first_dim", false)};
}

static Scheme readMaseBlockMinifloat(MaseParams &params) {
  int width = params.takeInteger("width");
  int exponentWidth = params.takeInteger("exponent_width");
  int biasWidth = params.takeInteger("exponent_bias_width");
  Tiles tiles = readTiles(params);
  return getTiled(
      params.build<BlockMinifloatFormatAttr>(width, exponentWidth, biasWidth),
      tiles);
}

static Scheme readMaseBlockLog(MaseParams &params) {
  int width = params.takeInteger("width");
  int biasWidth = params.takeInteger("exponent_bias_width");
  Tiles tiles = readTiles(params);
  return getTiled(params.build<BlockLogFormatAttr>(width, biasWidth), tiles);
}

/// For a tensor that has been flattened to one axis.
static Scheme readMaseBlockInteger(MaseParams &params) {
  int length = params.takeInteger("block_size");
  if (length < 1)
    params.refuse("block_size", "must be 1 or more");
  int width = params.takeInteger("element_bits");
  int exponentWidth = params.takeInteger("scale_bits", 8);
  return getTiled(params.build<BlockFormatAttr>(BlockKind::Integer, width,
                                                exponentWidth,
                                                std::optional<int>()),
                  {{length}});
}

static Scheme readMaseBinary(MaseParams &params) {
  if (params.takeFlag("stochastic", false))
    params.refuse("stochastic", "is true, but QDQ has no stochastic binary");
  return getTiled(BinaryFormatAttr::get(params.getContext(),
                                        params.takeFlag("bipolar", false)),
                  {{}, /*splitsFirstAxis=*/true});
}

static Scheme readMaseTernary(MaseParams &params) {
  // These have no effect in MASE either.
  for (StringRef key : {"threshold", "maximum", "median", "mean"})
    params.take(key);
  return getTiled(
      TernaryFormatAttr::get(params.getContext(),
                             params.takeFlag("scaling_factor", false)),
      {{}, /*splitsFirstAxis=*/true});
}

FailureOr<Scheme> qdq::getMaseScheme(StringRef name, json::Object &params,
                                     Location loc, StringRef prefix) {
  static const std::pair<StringRef, Scheme (*)(MaseParams &)> readers[] = {
      {"binary", readMaseBinary},
      {"block_fp", readMaseBlockFloat},
      {"block_log", readMaseBlockLog},
      {"block_minifloat", readMaseBlockMinifloat},
      {"fixed", readMaseInteger<Rounding::HalfEven>},
      {"integer", readMaseInteger<Rounding::HalfEven>},
      {"integer_floor", readMaseInteger<Rounding::Floor>},
      {"log", readMaseLog},
      {"minifloat_denorm", readMaseMinifloat<MinifloatKind::Denormal>},
      {"minifloat_ieee", readMaseMinifloat<MinifloatKind::IEEE>},
      {"mxint", readMaseBlockInteger},
      {"ternary", readMaseTernary}};
  for (auto [known, read] : readers) {
    if (!known.equals_insensitive(name))
      continue;
    MaseParams reader(params, loc, prefix);
    Scheme scheme = read(reader);
    if (reader.hasFailed || !scheme.format)
      return failure();
    return scheme;
  }
  return emitError(loc) << "QDQ lacks the MASE quantizer "
                        << StringAttr::get(loc.getContext(), name)
                        << "; it has "
                        << llvm::join(llvm::make_first_range(readers), ", ");
}
