//===- Archive.h - The records of a PyTorch zip archive ---------*- C++ -*-===//

#ifndef QDQ_TOOLS_QUANT_IMPORT_ARCHIVE_H
#define QDQ_TOOLS_QUANT_IMPORT_ARCHIVE_H

#include "qdq/Import/Allowance.h"
#include "qdq/Runtime/Files.h"

#include <vector>

namespace caffe2::serialize {
class PyTorchStreamReader;
} // namespace caffe2::serialize

namespace mlir::qdq {

/// The only code that sees LibTorch. It throws as the runtime does.
class Archive {
public:
  explicit Archive(const std::string &path);
  Archive(const Archive &) = delete;
  Archive &operator=(const Archive &) = delete;
  ~Archive();

  std::vector<std::string> listRecords() const;
  /// Reads a record once, and checks it against its CRC.
  const qdqrt::Bytes &read(const std::string &name);
  Allowance &getAllowance() { return allowance; }

private:
  std::string path;
  std::unique_ptr<caffe2::serialize::PyTorchStreamReader> reader;
  qdqrt::FileMap records;
  Allowance allowance{0};
};

} // namespace mlir::qdq

#endif // QDQ_TOOLS_QUANT_IMPORT_ARCHIVE_H
