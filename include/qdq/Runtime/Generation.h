//===- Generation.h - Runs a language model's step --------------*- C++ -*-===//

#ifndef QDQ_RUNTIME_GENERATION_H
#define QDQ_RUNTIME_GENERATION_H

#include "qdq/Runtime/Model.h"
#include "qdq/Runtime/State.h"

#include <mutex>
#include <optional>

namespace qdqrt {

/// Some more tokens for each sequence of a batch.
struct Tokens {
  int64_t batch = 0;
  int64_t count = 0;
  /// Both [batch, count].
  const int64_t *ids = nullptr;
  const int64_t *positions = nullptr;
  /// [batch, length + count], with 0 for padding.
  const int64_t *mask = nullptr;
};

/// How a token is drawn: the logits are divided by `temperature`, and cut to
/// the `topK` greatest, and then to those whose probabilities add up to `topP`.
struct Sampling {
  float temperature = 1;
  /// 0 for all.
  int64_t topK = 0;
  float topP = 1;
  /// Each draw needs a new one.
  uint64_t seed = 0;
};

class GenerationGpu;

/// Feeds a batch of sequences to a model that was compiled for generation, and
/// keeps their state. The model has to outlast it.
class Generation {
public:
  explicit Generation(const Model &model);
  /// Sequence `i` is a copy of sequence `sequences[i]` of `source`.
  Generation(const Generation &source, const std::vector<int64_t> &sequences);
  ~Generation();

  int64_t getVocabularySize() const { return vocabularySize; }
  /// How many tokens each sequence has.
  int64_t getLength() const { return numDropped + state.getLength(); }

  /// Copies the inputs of the role `Context`, by their names. Each has a row
  /// for each sequence, such as what an encoder made of it.
  void setContext(const TensorMap &tensors);
  /// Promises that no token sees more than `count` others, so that older ones
  /// leave the state. The model has to go by the positions that it is given.
  void setWindow(int64_t count);

  /// Writes the `logits` of the token after these, [batch, vocabulary]. After
  /// an error the sequences are as they were.
  void read(const Tokens &given, float *logits, const RunOptions &options = {});

  /// Reads one more token for each sequence, unmasked and at the next position.
  /// Replaces each with the likeliest to follow it that is not `banned`.
  void readGreedily(std::vector<int64_t> &tokens,
                    const std::vector<int64_t> &banned,
                    const RunOptions &options = {});
  /// The same with a sample.
  void readSampling(std::vector<int64_t> &tokens,
                    const std::vector<int64_t> &banned,
                    const Sampling &sampling, const RunOptions &options = {});

private:
  /// An entry, and where its inputs and outputs are.
  struct Step {
    const Entry *entry;
    std::vector<const Tensor *> inputs;
    /// The number of the state that each appends to, or none for the logits.
    std::vector<std::optional<size_t>> outputs;
  };

  explicit Generation(ModelState &model);
  Step bind(const Entry &entry);
  void selectContext(const Generation &source,
                     const std::vector<int64_t> &sequences);
  void dropOldTokens();
  /// From here on, a mask covers only the tokens that the state still has.
  void prepare(const Tokens &tokens);
  /// Returns the logits. On the host, they are written to `logits`.
  Tensor runStep(float *logits, const RunOptions &options);
  void commit(const Tokens &tokens);
  void readNext(std::vector<int64_t> &tokens,
                const std::vector<int64_t> &banned, const Sampling *sampling,
                const RunOptions &options);

  ModelState &model;
  mutable std::mutex mutex;
  std::unique_ptr<GenerationGpu> gpu;
  State state;
  std::vector<Step> steps;
  int64_t vocabularySize = 0;
  Tensor ids, positions, mask;
  TensorMap context;
  /// Sequences with the same number here have the same context.
  std::vector<int64_t> contextRows;
  int64_t window = 0, numDropped = 0;
  /// What the step gives for each state, and for how many tokens.
  std::vector<Tensor> additions;
  std::vector<int64_t> additionsShape;
  /// Of the tokens so far: [batch] and [batch, length].
  std::vector<int64_t> lastPositions, lastMask;
  /// `lastMask` on the GPU, if it is there.
  Tensor lastGpuMask;
  std::vector<float> nextLogits;
};

} // namespace qdqrt

#endif // QDQ_RUNTIME_GENERATION_H
