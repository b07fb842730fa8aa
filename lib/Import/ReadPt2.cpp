//===- ReadPt2.cpp - The program inside a .pt2 ----------------------------===//

#include "qdq/Import/ReadPt2.h"
#include "Pt2Archive.h"
#include "qdq/Import/StoredTensor.h"
#include "qdq/Program/RuntimeTypes.h"
#include "qdq/Runtime/Error.h"

using namespace mlir;
using namespace mlir::qdq;

/// `kind` is "weights" or "constants".
static LogicalResult readPt2Tensors(Pt2Archive &archive,
                                    const std::string &model,
                                    const std::string &kind, Location loc,
                                    qdqrt::TensorMap &tensors) {
  std::string folder = "data/" + kind + "/";
  if (archive.hasRecord(folder + model + ".pt"))
    refuseOlderPt2Layout("2.8");
  std::string record = folder + model + "_" + kind + "_config.json";
  JsonDocument document(archive.read(record).view(), record, loc);
  JsonView config = document.getRoot()["config"];
  for (StringRef name : config.getKeys()) {
    JsonView payload = config[name];
    std::string path = folder + payload["path_name"].getString().str();
    if (payload["use_pickle"].getBool())
      qdqrt::fail("'", name.str(),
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

static std::string findPt2Model(const Pt2Archive &archive) {
  std::vector<std::string> models;
  for (const std::string &record : archive.listRecords())
    if (StringRef name = record;
        name.consume_front("models/") && name.consume_back(".json"))
      models.push_back(name.str());
  if (models.empty())
    qdqrt::fail(
        "it holds no exported program; write it with torch.export.save");
  if (models.size() > 1)
    qdqrt::fail("it holds ", models.size(),
                " programs; save each in a file of its own");
  return models.front();
}

FailureOr<ExportedProgram> qdq::readPt2(const std::string &path, Location loc) {
  ExportedProgram program;
  bool isWellFormed = false;
  LogicalResult read = callRuntime(loc, [&] {
    Pt2Archive archive(path);
    std::string model = findPt2Model(archive);
    if (archive.hasRecord("byteorder") &&
        archive.read("byteorder").view() == "big")
      qdqrt::fail("it was written on a big-endian machine");
    std::string graph = "models/" + model + ".json";
    program.json = archive.read(graph).view();
    if (!llvm::json::isUTF8(program.json) ||
        StringRef(program.json).contains('\0'))
      qdqrt::fail("its record '", graph, "' is not UTF-8 text");
    isWellFormed = succeeded(readPt2Tensors(archive, model, "weights", loc,
                                            program.tensors)) &&
                   succeeded(readPt2Tensors(archive, model, "constants", loc,
                                            program.tensors));
  });
  if (failed(read) || !isWellFormed)
    return failure();
  return program;
}
