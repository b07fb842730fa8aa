//===- Pt2.cpp - Reading a .pt2 from C ------------------------------------===//

#include "qdq-c/Pt2.h"
#include "Reporter.h"
#include "Wrap.h"
#include "qdq/Import/ReadPt2.h"

using namespace mlir;
using namespace mlir::qdq;

struct QdqPt2 {
  ExportedProgram program;
  std::vector<QdqTensor> tensors;
};

QdqError *qdqPt2Read(const char *path, QdqPt2 **pt2) {
  return qdqrt::catchError([&] {
    Reporter reporter;
    FailureOr<ExportedProgram> program = readPt2(path, reporter.getLoc());
    reporter.check(program);
    auto self = std::make_unique<QdqPt2>();
    self->program = std::move(*program);
    for (const auto &[name, tensor] : self->program.tensors)
      self->tensors.push_back({name.c_str(),
                               static_cast<QdqDType>(tensor.type.dtype),
                               tensor.type.shape.size(),
                               tensor.type.shape.data(), tensor.bytes.data()});
    *pt2 = self.release();
  });
}

QdqExportedProgram qdqPt2GetProgram(const QdqPt2 *pt2) {
  return {pt2->program.json.c_str(), pt2->tensors.data(), pt2->tensors.size(),
          pt2->program.hasExactRanges};
}

void qdqPt2Destroy(QdqPt2 *pt2) { delete pt2; }
