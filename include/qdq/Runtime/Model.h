//===- Model.h - Loaded code, ready to run ----------------------*- C++ -*-===//

#ifndef QDQ_RUNTIME_MODEL_H
#define QDQ_RUNTIME_MODEL_H

#include "qdq/Runtime/Artifact.h"
#include "qdq/Runtime/Profile.h"
#include "qdq/Target/Target.h"

#include <functional>

namespace qdqrt {

/// Runs an operator that was left to the embedding program, and fills
/// `outputs`.
using FallbackFn =
    std::function<void(const Fallback &, const std::vector<Tensor> &inputs,
                       const std::vector<Tensor> &outputs)>;

/// Lends a model the streams and the memory of the embedding program.
struct CudaHooks {
  /// The `CUstream` on which a call is to work. If unset, the default stream.
  std::function<void *(int device)> getStream;
  /// Memory that is ready in the order of that stream, aligned to 256 bytes. If
  /// unset, it comes from the driver.
  std::function<Bytes(int device, size_t size)> allocate;
};

struct RunOptions {
  /// 0 means `QDQ_NUM_THREADS`, or else every core.
  int numThreads = 0;
  FallbackFn fallback;
  /// Read when a model is loaded, which keeps them.
  CudaHooks cuda = {};
  /// Leaves a GPU's outputs there, and does not wait for them. Otherwise they
  /// are copied to the host.
  bool keepsOutputsOnDevices = false;
  /// If set, each launch is timed and added to it.
  Profile *profile = nullptr;
  /// Which public function to run. If empty, the only one that takes the
  /// inputs.
  std::string function = {};
};

/// The best that this CPU runs, capped by `QDQ_CPU`.
const CpuTarget &chooseCpuTarget();
/// Runs the `kSelfCheckSymbol` of a library for this CPU, if it has one.
bool passesSelfCheck(const Bytes &library);

/// Whether there is a driver, and such a GPU that QDQ's code runs on.
bool hasGpu(int device);

struct ModelState;

/// Many threads may run one model at once.
class Model {
public:
  /// Loads the best code that this CPU runs, and packs the weights.
  explicit Model(const Artifact &artifact, const RunOptions &options = {});
  /// `code` has the library for `cpu` and any PTX, named as in an artifact.
  Model(const Signature &signature, const FileMap &code,
        const TensorMap &weights, const CpuTarget &cpu,
        const RunOptions &options);
  Model(const Model &) = delete;
  Model &operator=(const Model &) = delete;
  ~Model();

  const CpuTarget &getCpuTarget() const { return cpu; }

  KernelDescription describeKernel(Kernel kernel) const;

  /// The public functions that have inputs of these names and types.
  std::vector<std::string> findFunctions(const TensorMap &inputs) const;

  /// An input is on the device where the model reads it, or on the host.
  std::vector<Tensor> run(const TensorMap &inputs,
                          const RunOptions &options = {}) const;

  /// Runs the first entry on the caller's memory: `data` has its inputs, and
  /// then its outputs, on their devices. Axis `i` of any of them, if it may
  /// vary, is `sizes[i]`.
  void runInto(const std::vector<int64_t> &sizes,
               const std::vector<void *> &data,
               const RunOptions &options = {}) const;

  /// The same, for tensors that each have their own sizes.
  void runInto(const std::vector<Tensor> &tensors,
               const RunOptions &options = {}) const;

private:
  friend class Generation;

  Model(const Artifact &artifact, const CpuTarget &cpu,
        const RunOptions &options);

  std::string chooseFunction(const TensorMap &inputs) const;

  std::unique_ptr<ModelState> state;
  const CpuTarget &cpu;
};

} // namespace qdqrt

#endif // QDQ_RUNTIME_MODEL_H
