//===- TileFile.cpp - Tiles that a measurement chose ----------------------===//

#include "qdq/Codegen/Transforms/TargetOptions.h"

#include "mlir/IR/Diagnostics.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace mlir;
using namespace mlir::qdq;
using qdqrt::GpuTile;

/// They also bound the nesting, which the parser does not.
static constexpr size_t kMostTileBytes = 64 << 10, kMostTiles = 64;

namespace qdqrt {
// NOLINTNEXTLINE(misc-use-internal-linkage): LLVM finds it by this namespace.
bool fromJSON(const llvm::json::Value &json, GpuTile &tile,
              llvm::json::Path path) {
  constexpr llvm::StringLiteral kKeys[] = {
      "name",   "quantized", "warpgroup", "m",         "n",    "k_bytes",
      "stages", "warp_m",    "warp_n",    "min_tiles", "max_m"};
  llvm::json::ObjectMapper fields(json, path);
  if (!fields)
    return false;
  for (const auto &field : *json.getAsObject())
    if (!llvm::is_contained(kKeys, StringRef(field.first))) {
      path.field(field.first).report("unknown key");
      return false;
    }
  bool isQuantized = false;
  tile = {};
  bool isValid =
      fields.map("name", tile.name) && fields.map("m", tile.m) &&
      fields.map("n", tile.n) && fields.map("k_bytes", tile.kBytes) &&
      fields.map("stages", tile.stages) && fields.map("warp_m", tile.warpM) &&
      fields.map("warp_n", tile.warpN) &&
      fields.mapOptional("quantized", isQuantized) &&
      fields.mapOptional("warpgroup", tile.warpgroup) &&
      fields.mapOptional("min_tiles", tile.minTiles) &&
      fields.mapOptional("max_m", tile.maxM);
  tile.weights = isQuantized ? TileWeights::Quantized : TileWeights::Plain;
  return isValid;
}
} // namespace qdqrt

FailureOr<std::vector<GpuTile>> qdq::readGpuTiles(StringRef path,
                                                  Location loc) {
  if (path.empty())
    return qdqrt::getGpuTiles();
  auto refuse = [&] {
    return emitError(loc) << "cannot read the tiles in '" << path << "': ";
  };
  auto file = llvm::MemoryBuffer::getFile(path);
  if (!file)
    return refuse() << file.getError().message();
  StringRef text = (*file)->getBuffer();
  text.consume_front("\xEF\xBB\xBF");
  if (text.size() > kMostTileBytes ||
      text.count('{') + text.count('[') > kMostTiles + 1)
    return refuse() << "it has over " << kMostTiles << " tiles or "
                    << kMostTileBytes << " bytes";
  llvm::Expected<llvm::json::Value> json = llvm::json::parse(text);
  if (!json)
    return refuse() << llvm::toString(json.takeError());
  std::vector<GpuTile> tiles;
  llvm::json::Path::Root root("tiles");
  if (!llvm::json::fromJSON(*json, tiles, root))
    return refuse() << llvm::toString(root.getError());
  return tiles;
}
