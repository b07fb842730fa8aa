//===- ReadPt2.cpp - The program inside a .pt2 ----------------------------===//

#include "ReadPt2.h"
#include "Archive.h"
#include "qdq/Runtime/Error.h"
#include "qdq/Utils/RuntimeTypes.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::qdq;
using qdqrt::fail;

static std::vector<int64_t> readInts(const JsonView &list) {
  std::vector<int64_t> values;
  for (const JsonView &item : list.getItems())
    values.push_back(item["as_int"].getInt());
  return values;
}

/// A tensor is a strided view of a record; this makes it dense.
static qdqrt::Tensor readTensor(StringRef name, const JsonView &meta,
                                const qdqrt::Bytes &storage) {
  qdqrt::TensorType type{readDType(meta["dtype"]), readInts(meta["sizes"])};
  std::vector<int64_t> strides = readInts(meta["strides"]);
  int64_t offset = meta["storage_offset"]["as_int"].getInt();
  size_t numBytes = type.getByteSize(), width = qdqrt::getByteWidth(type.dtype);
  if (numBytes == 0)
    return qdqrt::Tensor::allocate(type);

  uint64_t last = offset;
  for (auto [size, stride] : llvm::zip(type.shape, strides))
    last = llvm::SaturatingMultiplyAdd<uint64_t>(size - 1, stride, last);
  if (strides.size() != type.shape.size() || last >= storage.size() / width)
    fail("the tensor '", name.str(), "' lies outside its record");
  SmallVector<int64_t> dense = computeStrides(type.shape);
  if (llvm::equal(dense, strides))
    return {type, storage.slice(offset * width, numBytes)};

  qdqrt::Tensor tensor = qdqrt::Tensor::allocate(type);
  for (size_t index : llvm::seq(numBytes / width)) {
    int64_t source =
        offset +
        linearize(delinearize(static_cast<int64_t>(index), dense), strides);
    std::copy_n(storage.data() + source * width, width,
                tensor.bytes.data() + index * width);
  }
  return tensor;
}

/// `kind` is "weights" or "constants".
static LogicalResult readTensors(Archive &archive, const std::string &model,
                                 const std::string &kind, Location loc,
                                 qdqrt::TensorMap &tensors) {
  std::string folder = "data/" + kind + "/";
  std::string record = folder + model + "_" + kind + "_config.json";
  JsonDocument document(archive.read(record).view(), record, loc);
  JsonView config = document.getRoot()["config"];
  for (StringRef name : config.getKeys()) {
    JsonView payload = config[name];
    std::string path = folder + payload["path_name"].getString().str();
    if (payload["use_pickle"].getBool())
      fail("'", name.str(),
           "' is stored as a pickle, which could run code; only ",
           "plain tensors can be imported");
    if (document.hasFailed())
      break;
    if (payload["tensor_meta"]["device"]["type"].getString() == "meta")
      continue;
    tensors[name.str()] =
        readTensor(name, payload["tensor_meta"], archive.read(path));
  }
  return failure(document.hasFailed());
}

static std::string findModel(const Archive &archive) {
  std::vector<std::string> models;
  for (const std::string &record : archive.listRecords())
    if (StringRef name = record;
        name.consume_front("models/") && name.consume_back(".json"))
      models.push_back(name.str());
  if (models.empty())
    fail("it holds no exported program; write it with torch.export.save");
  if (models.size() > 1)
    fail("it holds ", models.size(),
         " programs; save each in a file of its own");
  return models.front();
}

FailureOr<ExportedProgram> qdq::readPt2(const std::string &path, Location loc) {
  ExportedProgram program;
  bool isWellFormed = false;
  LogicalResult read = callRuntime(loc, [&] {
    Archive archive(path);
    std::string model = findModel(archive);
    program.json = archive.read("models/" + model + ".json").view();
    isWellFormed = succeeded(readTensors(archive, model, "weights", loc,
                                         program.tensors)) &&
                   succeeded(readTensors(archive, model, "constants", loc,
                                         program.tensors));
  });
  if (failed(read) || !isWellFormed)
    return failure();
  return program;
}
