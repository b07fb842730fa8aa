/*===- Decoder.h - Generating text from C -------------------------*- C -*-===*\
|*                                                                            *|
|* A decoder feeds a batch of sequences to a language model, and keeps their  *|
|* KV cache. Errors are as in Runtime.h.                                      *|
|*                                                                            *|
\*===----------------------------------------------------------------------===*/

#ifndef QDQ_C_DECODER_H
#define QDQ_C_DECODER_H

#include "qdq-c/Runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct QdqDecoder QdqDecoder;

/// Some more tokens for each sequence of a batch.
typedef struct QdqTokens {
  int64_t batch;
  int64_t count;
  /// Both [batch, count].
  const int64_t *ids;
  const int64_t *positions;
  /// [batch, length + count], with 0 for padding.
  const int64_t *mask;
} QdqTokens;

/// The logits are divided by `temperature`, and cut to the `topK` greatest, and
/// then to those whose probabilities add up to `topP`.
typedef struct QdqSampling {
  float temperature;
  /// 0 for all.
  int64_t topK;
  float topP;
  /// Each draw needs a new one.
  uint64_t seed;
} QdqSampling;

/// The model has to outlast the decoder, and those selected from it.
QdqError *qdqDecoderCreate(const QdqModel *model, QdqDecoder **decoder);
/// Makes a decoder with copies of some sequences, as beam search needs.
QdqError *qdqDecoderSelect(const QdqDecoder *source, const int64_t *sequences,
                           size_t numSequences, QdqDecoder **decoder);
int64_t qdqDecoderGetVocabularySize(const QdqDecoder *decoder);
/// How many tokens each sequence has.
int64_t qdqDecoderGetLength(const QdqDecoder *decoder);
/// Copies the inputs of the role `context`, by their names. Each has a row for
/// each sequence, such as what an encoder made of it.
QdqError *qdqDecoderSetContext(QdqDecoder *decoder, const QdqTensor *tensors,
                               size_t numTensors);
/// Promises that no token sees more than `count` others, so that older ones
/// leave the cache. The model has to go by the positions that it is given.
QdqError *qdqDecoderSetWindow(QdqDecoder *decoder, int64_t count);
/// Writes the `logits` of the token after these, [batch, vocabulary].
QdqError *qdqDecoderRead(QdqDecoder *decoder, const QdqTokens *tokens,
                         float *logits, const QdqRunOptions *options);
/// Reads one more token for each sequence, unmasked and at the next position.
/// Replaces each with the likeliest to follow it that is not `banned`.
QdqError *qdqDecoderReadGreedily(QdqDecoder *decoder, int64_t *tokens,
                                 size_t batch, const int64_t *banned,
                                 size_t numBanned,
                                 const QdqRunOptions *options);
/// As `qdqDecoderReadGreedily`, with a sample.
QdqError *qdqDecoderReadSampling(QdqDecoder *decoder, int64_t *tokens,
                                 size_t batch, const int64_t *banned,
                                 size_t numBanned, const QdqSampling *sampling,
                                 const QdqRunOptions *options);
void qdqDecoderDestroy(QdqDecoder *decoder);

#ifdef __cplusplus
}
#endif

#endif // QDQ_C_DECODER_H
