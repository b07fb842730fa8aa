//===- ReadPt2.cpp - The program inside a .pt2 ----------------------------===//

#include "ReadPt2.h"
#include "Archive.h"
#include "qdq/Import/StoredTensor.h"
#include "qdq/Runtime/Error.h"
#include "qdq/Utils/RuntimeTypes.h"

using namespace mlir;
using namespace mlir::qdq;
using qdqrt::fail;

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
        readStoredTensor(name, payload["tensor_meta"], archive.read(path),
                         archive.getAllowance());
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
