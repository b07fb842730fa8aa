//===- Artifact.h - A compiled model, as files ------------------*- C++ -*-===//

#ifndef QDQ_RUNTIME_ARTIFACT_H
#define QDQ_RUNTIME_ARTIFACT_H

#include "qdq/Runtime/Tensor.h"
#include "qdq/Target/Target.h"

#include <set>

namespace qdqrt {

inline constexpr char kManifestFile[] = "manifest.json";
inline constexpr char kWeightsFile[] = "weights.safetensors";
inline constexpr char kBytecodeFile[] = "model.mlirbc";

struct NamedType {
  std::string name;
  TensorType type;
  /// Where the code reads or writes it.
  int device = kHost;
};

/// What an input or an output is in a step of generation.
enum class Role : uint8_t { None, Tokens, Positions, Mask, Logits, Context };

/// `Role::None` for an unknown name.
Role parseRole(std::string_view name);

/// An input or an output.
struct Port : NamedType {
  Role role = Role::None;
  /// The state that an input reads, or an output appends to. Empty for none.
  std::string state = {};
};

/// A tensor that the runtime keeps from call to call. Its first axis counts
/// sequences. That and `growingAxis` are the only dynamic ones.
struct StateType : NamedType {
  size_t growingAxis = 0;
};

/// A generated function that runs the model on some range of input sizes.
struct Entry {
  std::string symbol;
  /// The public function of the IR that it is, or is a variant of.
  std::string function;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// Whether the first axis of all of those counts samples, none of which
  /// affects another.
  bool hasIndependentSamples = false;
};

/// An operator that the embedding program runs.
struct Fallback {
  std::string name;
  /// JSON that describes the arguments.
  std::string call;
};

/// What a model's PTX needs.
struct CudaNeeds {
  /// Throws if this release does not know `arch`.
  const GpuTarget &getTarget() const;

  /// The least compute capability, such as 80.
  int arch = 0;
  /// Empty for a model that runs on the CPU alone.
  std::vector<int> devices;
};

/// What generated code expects of the runtime, and what it offers callers.
/// Generated code refers to weights and fallbacks by their positions here.
struct Signature {
  /// A call goes to the first entry of its function that takes its sizes.
  std::vector<Entry> entries;
  std::vector<StateType> state;
  std::vector<NamedType> weights;
  std::vector<Fallback> fallbacks;
  /// Arguments of the source model that nothing reads.
  std::vector<std::string> unusedInputs;
  /// JSON for a front end; the runtime does not read it.
  std::string callSpec;
  CudaNeeds cuda = {};
};

class Artifact {
public:
  /// Adds the manifest to `files`.
  static Artifact create(Signature signature, FileMap files);
  /// Checks the manifest and every checksum; `path` is for messages.
  static Artifact parse(FileMap files, const std::string &path);
  /// During a save, gives the old artifact or the new one.
  static Artifact read(const std::string &folder);
  /// The other files that a manifest names; `path` is for messages.
  static std::set<std::string> listFiles(const Bytes &manifest,
                                         const std::string &path);

  /// Adds a file that the runtime does not read, and its checksum.
  void addFile(const std::string &name, std::string_view contents);

  /// Replaces the artifact at `folder`, if any, in one step. Nothing else in
  /// the folder changes.
  void write(const std::string &folder) const;

  const Signature &getSignature() const { return signature; }
  const FileMap &getFiles() const { return files; }
  const Bytes &getFile(const std::string &name) const;

private:
  Signature signature;
  FileMap files;
};

} // namespace qdqrt

#endif // QDQ_RUNTIME_ARTIFACT_H
