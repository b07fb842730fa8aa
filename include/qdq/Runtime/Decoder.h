//===- Decoder.h - A language model's step, and its KV cache ----*- C++ -*-===//

#ifndef QDQ_RUNTIME_DECODER_H
#define QDQ_RUNTIME_DECODER_H

#include "qdq/Runtime/Model.h"

#include <mutex>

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

/// Feeds a batch of sequences to a model that was compiled for generation, and
/// keeps their keys and values. The model has to outlast it.
class Decoder {
public:
  explicit Decoder(const Model &model);
  /// Sequence `i` is a copy of sequence `sequences[i]` of `source`.
  Decoder(const Decoder &source, const std::vector<int64_t> &sequences);

  int64_t getVocabularySize() const;
  /// How many tokens each sequence has.
  int64_t getLength() const { return length; }

  /// Writes the `logits` of the token after these, [batch, vocabulary]. After
  /// an error the sequences are as they were.
  void read(const Tokens &tokens, float *logits,
            const RunOptions &options = {});

  /// Reads one more token for each sequence, unmasked and at the next position.
  /// Replaces each with the likeliest to follow it that is not `banned`.
  void readGreedily(std::vector<int64_t> &tokens,
                    const std::vector<int64_t> &banned,
                    const RunOptions &options = {});

private:
  /// An entry, and where its inputs are.
  struct Binding {
    const Entry *entry;
    std::vector<const Tensor *> inputs;
  };

  explicit Decoder(ModelState &model);
  const Entry &getFirstStep() const { return *bindings.front().entry; }
  void replaceCache(const std::vector<Tensor> &source,
                    const std::vector<int64_t> &sequences, int64_t newCapacity);
  void prepareOutputs(const Tokens &tokens, float *logits);
  void append(const Tokens &tokens, float *logits, const RunOptions &options);
  void runStep(const RunOptions &options);

  ModelState &model;
  mutable std::mutex mutex;
  std::vector<Binding> bindings;
  Tensor ids, positions, mask;
  /// Keys and values by turns, each [batch, heads, capacity, width].
  std::vector<Tensor> cache;
  /// The logits, and then what to append to each tensor of the cache.
  std::vector<Tensor> outputs;
  /// Of the tokens so far: [batch] and [batch, length].
  std::vector<int64_t> lastPositions, lastMask;
  std::vector<float> greedyLogits;
  int64_t batch = 0, length = 0, capacity = 0;
};

} // namespace qdqrt

#endif // QDQ_RUNTIME_DECODER_H
