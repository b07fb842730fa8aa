//===- Batches.h - Calibration data that is read many times -----*- C++ -*-===//

#ifndef QDQ_CALIBRATION_BATCHES_H
#define QDQ_CALIBRATION_BATCHES_H

#include "qdq/Runtime/Model.h"

#include "mlir/IR/Location.h"

namespace mlir::qdq {

class Probe;

/// Holds batches on disk, so that memory does not grow with them.
class Batches {
public:
  explicit Batches(MLIRContext *context) : loc(UnknownLoc::get(context)) {}

  /// Copies `batch` to a file that has no name, and so outlasts no crash.
  LogicalResult add(const qdqrt::TensorMap &batch, const Twine &name);
  /// Notes a safetensors file, or each one in a folder.
  LogicalResult addFiles(StringRef path);

  bool empty() const { return entries.empty(); }
  size_t size() const { return entries.size(); }

  using Reader =
      function_ref<LogicalResult(const qdqrt::TensorMap &, const Twine &name)>;
  LogicalResult read(size_t number, Reader reader) const;
  LogicalResult forEach(Reader reader) const;
  /// Compiles the probes, and runs them in turn on each. `onBatch` comes first.
  LogicalResult feed(ArrayRef<Probe *> probes, const qdqrt::TensorMap &weights,
                     const qdqrt::RunOptions &options,
                     function_ref<void()> onBatch = nullptr) const;

private:
  struct Entry {
    std::string name;
    /// Empty for a part of the spool.
    std::string path;
    uint64_t offset = 0, size = 0;
  };

  qdqrt::TensorMap load(const Entry &entry) const;

  Location loc;
  std::vector<Entry> entries;
  std::unique_ptr<FILE, int (*)(FILE *)> spool = {nullptr, std::fclose};
  uint64_t spoolSize = 0;
};

} // namespace mlir::qdq

#endif // QDQ_CALIBRATION_BATCHES_H
