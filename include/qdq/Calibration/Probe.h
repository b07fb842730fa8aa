//===- Probe.h - Looking at values while a model runs -----------*- C++ -*-===//

#ifndef QDQ_CALIBRATION_PROBE_H
#define QDQ_CALIBRATION_PROBE_H

#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Execution/Executable.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::qdq {

/// A tensor of f32, which lasts only as long as the call that gets it.
struct Floats {
  explicit Floats(const qdqrt::Tensor &tensor)
      : shape(tensor.type.shape),
        values(reinterpret_cast<float *>(tensor.bytes.data()),
               tensor.bytes.size() / sizeof(float)) {}

  /// How far apart the neighbours along `axis` lie.
  int64_t getStride(int64_t axis) const {
    return llvm::product_of(shape.drop_front(axis + 1));
  }

  ArrayRef<int64_t> shape;
  MutableArrayRef<float> values;
};

/// Runs each public function that takes the batch, and gives the results of the
/// last. It throws as `Model::run` does.
std::vector<qdqrt::Tensor> runEachFunction(const qdqrt::Model &model,
                                           const qdqrt::TensorMap &batch,
                                           qdqrt::RunOptions options);

/// The GPU that `module` is placed on, if it is at hand and the module's
/// weights are large enough to gain from calibrating there. Else null.
DeviceAttr findCalibrationGpu(ModuleOp module, const qdqrt::TensorMap &weights);

/// A copy of a module that calls back with chosen values as it computes them.
/// The calls are fallbacks, so the model keeps a value no longer than it would.
class Probe {
public:
  /// Entries that take no batch, as for generation, are left out.
  explicit Probe(ModuleOp source);

  ModuleOp getModule() const { return *copy; }
  /// The copy of a value of the source. Null in an entry that was left out.
  Value lookup(Value original) const { return copies.lookupOrNull(original); }

  /// `value` is a tensor in the copy, or null. `read` must not change it.
  void watch(Value value, std::function<void(Floats)> read);
  /// The same, but the model goes on with what `edit` leaves.
  void intercept(Value value, std::function<void(Floats)> edit);

  /// Leaves out the quantizers that need a range, or that wait for GPTQ.
  void dropQuantizers();
  /// Leaves out the observers, the results, and all that only those need.
  void dropResults();

  /// After this, the copy is gone. It runs on the CPU, unless
  /// `findCalibrationGpu` has a GPU with room for it.
  LogicalResult compile(const qdqrt::TensorMap &weights,
                        const qdqrt::RunOptions &options);
  /// Frees the packed weights, until the next run.
  void unload() { model = nullptr; }
  /// From now on, the callbacks do nothing.
  void silence();
  /// `name` stands for the batch in errors.
  FailureOr<std::vector<qdqrt::Tensor>> run(const qdqrt::TensorMap &batch,
                                            const Twine &name,
                                            const qdqrt::RunOptions &options);

private:
  void addCall(Value value, bool replaces,
               std::function<void(Floats)> callback);
  qdqrt::RunOptions addCallbacks(const qdqrt::RunOptions &options) const;

  MLIRContext *context;
  IRMapping copies;
  OwningOpRef<ModuleOp> copy;
  llvm::StringMap<std::function<void(Floats)>> callbacks;
  std::optional<HostCode> code;
  qdqrt::TensorMap usedWeights;
  std::unique_ptr<qdqrt::Model> model;
};

} // namespace mlir::qdq

#endif // QDQ_CALIBRATION_PROBE_H
