//===- LibTorch.h - LibTorch's reader of archives ---------------*- C++ -*-===//

#ifndef QDQ_LIB_IMPORT_LIBTORCH_H
#define QDQ_LIB_IMPORT_LIBTORCH_H

#include "qdq/Runtime/Files.h"

#include <vector>

namespace mlir::qdq {

/// `caffe2::serialize::PyTorchStreamReader`, from the LibTorch that the process
/// holds or else the one that the dynamic linker finds. QDQ is built without
/// LibTorch, so that one binary serves every release of PyTorch. It throws as
/// the runtime does.
class TorchStreamReader {
public:
  explicit TorchStreamReader(const std::string &path);
  TorchStreamReader(const TorchStreamReader &) = delete;
  TorchStreamReader &operator=(const TorchStreamReader &) = delete;
  ~TorchStreamReader();

  std::vector<std::string> getAllRecords() const;
  size_t getRecordSize(const std::string &name) const;
  /// Fills `into`, which has the size of the record.
  void getRecord(const std::string &name, const qdqrt::Bytes &into) const;

private:
  struct Methods;
  static const Methods &getMethods();

  qdqrt::Bytes object;
};

} // namespace mlir::qdq

#endif // QDQ_LIB_IMPORT_LIBTORCH_H
