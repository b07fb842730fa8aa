//===- GlobalMemory.cpp - Memory that outlasts a call ---------------------===//

#include "GlobalMemory.h"
#include "TensorBytes.h"
#include "qdq/Codegen/Host/HostDialect.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/IR/DialectResourceBlobManager.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::host;

GlobalMemory::GlobalMemory(ModuleOp module) : symbols(module) {
  int64_t numWeights = 0, numBuffers = 0, numFallbacks = 0;
  for (Operation &op : *module.getBody()) {
    auto global = dyn_cast<ml_program::GlobalOp>(op);
    if (op.hasAttr(kFallbackAttrName))
      positions[&op] = numFallbacks++;
    else if (global && !global.getValueAttr())
      positions[&op] = numBuffers++;
    else if (global && isa<ml_program::ExternAttr>(global.getValueAttr()))
      positions[&op] = numWeights++;
  }
}

/// The elements as the kernels read them; nothing for a kind without bytes.
static std::optional<std::string> getBytes(Attribute value) {
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(value)) {
    AsmResourceBlob *blob = resource.getRawHandle().getBlob();
    auto size =
        resource.getNumElements() * getByteWidth(resource.getElementType());
    if (!blob || static_cast<int64_t>(blob->getData().size()) != size)
      return std::nullopt;
    return std::string(blob->getData().begin(), blob->getData().end());
  }
  auto dense = dyn_cast<DenseIntOrFPElementsAttr>(value);
  if (!dense)
    return std::nullopt;
  std::string bytes;
  if (dense.getElementType().isInteger(1))
    llvm::append_range(bytes, dense.getValues<bool>());
  else
    for (int64_t i = dense.isSplat() ? dense.size() : 1; i > 0; --i)
      llvm::append_range(bytes, dense.getRawData());
  return bytes;
}

/// `key` is the value for a constant, and the name for state.
Value GlobalMemory::getData(ImplicitLocOpBuilder &b, Attribute key,
                            Attribute value) {
  memref::GlobalOp &global = data[key];
  if (!global) {
    std::optional<std::string> bytes = getBytes(value);
    if (!bytes) {
      b.emitError("cannot read the elements of this constant");
      return nullptr;
    }
    bytes->resize(std::max<size_t>(bytes->size(), 1));
    auto size = static_cast<int64_t>(bytes->size());
    auto contents =
        DenseElementsAttr::get(RankedTensorType::get({size}, b.getI8Type()),
                               ArrayRef(bytes->data(), bytes->size()));
    OpBuilder detached(b.getContext());
    global = memref::GlobalOp::create(
        detached, b.getLoc(), "data_" + std::to_string(data.size() - 1),
        b.getStringAttr("private"), MemRefType::get({size}, b.getI8Type()),
        contents, /*constant=*/key == value, b.getI64IntegerAttr(8));
    symbols.insert(global);
  }
  Value bytes =
      memref::GetGlobalOp::create(b, global.getType(), global.getName());
  return memref::CastOp::create(b, getBytesType(b.getContext()), bytes);
}

Value GlobalMemory::getConstant(ImplicitLocOpBuilder &b, Attribute value) {
  return getData(b, value, value);
}

Value GlobalMemory::getGlobal(ImplicitLocOpBuilder &b, SymbolRefAttr name,
                              Value tensor) {
  auto global = symbols.lookup<ml_program::GlobalOp>(name.getRootReference());
  if (isState(name))
    return getData(b, name, global.getValueAttr());
  Type bytes = getBytesType(b.getContext());
  Value position = buildIndex(b, positions.lookup(global));
  if (global.getValueAttr())
    return callService(b, Service::Weight, bytes, position);
  if (DeviceAttr gpu = getGPU(tensor))
    return callService(
        b, Service::DeviceBuffer, bytes,
        {position, getTensorBytes(b, tensor), buildDeviceNumber(b, gpu)});
  return callService(b, Service::Buffer, bytes,
                     {position, getTensorBytes(b, tensor)});
}

bool GlobalMemory::isState(SymbolRefAttr name) const {
  auto global = symbols.lookup<ml_program::GlobalOp>(name.getRootReference());
  return global.getValueAttr() &&
         (global.getIsMutable() || !positions.contains(global));
}

std::optional<int64_t> GlobalMemory::findFallback(func::CallOp call) const {
  auto found = positions.find(symbols.lookup(call.getCallee()));
  return found == positions.end() ? std::nullopt : std::optional(found->second);
}
