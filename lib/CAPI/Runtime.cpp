//===- Runtime.cpp - Loading and running artifacts from C -----------------===//

#include "Wrap.h"
#include "qdq-c/Decoder.h"
#include "qdq-c/Draft.h"
#include "qdq/Runtime/Draft.h"
#include "qdq/Runtime/Error.h"
#include "qdq/Runtime/Generation.h"

using namespace qdqrt;

static_assert(QdqDTypeF64 == static_cast<int>(DType::F64));
static_assert(QdqHost == kHost);

struct QdqModel {
  Model model;
};

struct QdqDecoder {
  Generation generation;
};

struct QdqDraft {
  Draft draft;
  std::string path = draft.getPath();
};

struct QdqOutputs {
  std::vector<Tensor> tensors;
};

static QdqTensor wrap(const Tensor &tensor) {
  return {"", static_cast<QdqDType>(tensor.type.dtype),
          tensor.type.shape.size(), tensor.type.shape.data(),
          tensor.bytes.data()};
}

static std::vector<QdqTensor> wrap(const std::vector<Tensor> &tensors) {
  std::vector<QdqTensor> wrapped;
  wrapped.reserve(tensors.size());
  for (const Tensor &tensor : tensors)
    wrapped.push_back(wrap(tensor));
  return wrapped;
}

TensorMap qdqrt::unwrap(const QdqTensor *tensors, size_t count) {
  TensorMap map;
  for (const QdqTensor *each = tensors; each != tensors + count; ++each) {
    TensorType type{static_cast<DType>(each->dtype),
                    {each->shape, each->shape + each->rank}};
    if (!map.emplace(each->name, Tensor::borrow(type, each->data)).second)
      fail("two tensors are named '", each->name, "'");
  }
  return map;
}

RunOptions qdqrt::unwrap(const QdqRunOptions *options) {
  RunOptions result;
  result.numThreads = options ? options->numThreads : 0;
  if (options && options->fallback)
    result.fallback = [options](const Fallback &fallback,
                                const std::vector<Tensor> &inputs,
                                const std::vector<Tensor> &outputs) {
      if (!options->fallback(fallback.call.c_str(), wrap(inputs).data(),
                             inputs.size(), wrap(outputs).data(),
                             outputs.size(), options->userData))
        fail("the operator '", fallback.name, "' failed");
    };
  return result;
}

CudaHooks qdqrt::unwrap(const QdqCudaHooks *given) {
  QdqCudaHooks hooks = given ? *given : QdqCudaHooks();
  CudaHooks result;
  if (hooks.getStream)
    result.getStream = [hooks](int device) {
      return hooks.getStream(device, hooks.userData);
    };
  if (!hooks.allocate != !hooks.release)
    fail("the hooks need both 'allocate' and 'release', or neither");
  if (hooks.allocate)
    result.allocate = [hooks](int device, size_t size) {
      void *memory = hooks.allocate(device, size, hooks.userData);
      if (!memory)
        fail("cannot allocate ", size, " bytes on ", nameDevice(device),
             ": out of memory");
      return Bytes::adopt(memory, size, [hooks](void *used) {
        hooks.release(used, hooks.userData);
      });
    };
  return result;
}

const char *qdqErrorGetMessage(const QdqError *error) {
  return error->message.c_str();
}

void qdqErrorDestroy(QdqError *error) { delete error; }

QdqError *qdqArtifactRead(const char *folder, QdqArtifact **artifact) {
  return catchError(
      [&] { *artifact = new QdqArtifact{Artifact::read(folder)}; });
}

QdqError *qdqArtifactCreate(const QdqFile *files, size_t numFiles,
                            QdqArtifact **artifact) {
  return catchError([&] {
    FileMap copies;
    for (const QdqFile *file = files; file != files + numFiles; ++file)
      copies[file->name] = Bytes::copy({file->data, file->size});
    *artifact = new QdqArtifact{Artifact::parse(std::move(copies), "<memory>")};
  });
}

QdqError *qdqArtifactWrite(const QdqArtifact *artifact, const char *folder) {
  return catchError([&] { artifact->artifact.write(folder); });
}

QdqError *qdqArtifactCopyWithFile(const QdqArtifact *artifact, QdqFile file,
                                  QdqArtifact **copy) {
  return catchError([&] {
    Artifact changed = artifact->artifact;
    changed.addFile(file.name, {file.data, file.size});
    *copy = new QdqArtifact{std::move(changed), artifact->isPartial};
  });
}

size_t qdqArtifactGetNumFiles(const QdqArtifact *artifact) {
  return artifact->artifact.getFiles().size();
}

QdqFile qdqArtifactGetFile(const QdqArtifact *artifact, size_t index) {
  const auto &[name, bytes] = *std::next(artifact->artifact.getFiles().begin(),
                                         static_cast<ptrdiff_t>(index));
  return {name.c_str(), bytes.data(), bytes.size()};
}

void qdqArtifactDestroy(QdqArtifact *artifact) { delete artifact; }

QdqError *qdqDraftCreate(const char *path, QdqDraft **draft) {
  return catchError([&] { *draft = new QdqDraft{Draft(path)}; });
}

const char *qdqDraftGetPath(const QdqDraft *draft) {
  return draft->path.c_str();
}

QdqError *qdqDraftCommit(const QdqDraft *draft) {
  return catchError([&] { draft->draft.commit(); });
}

void qdqDraftDestroy(QdqDraft *draft) { delete draft; }

QdqError *qdqModelCreate(const QdqArtifact *artifact,
                         const QdqRunOptions *options, QdqModel **model) {
  return qdqModelCreateWithHooks(artifact, options, nullptr, model);
}

QdqError *qdqModelCreateWithHooks(const QdqArtifact *artifact,
                                  const QdqRunOptions *options,
                                  const QdqCudaHooks *hooks, QdqModel **model) {
  return catchError([&] {
    RunOptions loading = unwrap(options);
    loading.cuda = unwrap(hooks);
    *model = new QdqModel{Model(artifact->artifact, loading)};
  });
}

const char *qdqModelGetInstructionSet(const QdqModel *model) {
  return model->model.getCpuTarget().name;
}

QdqError *qdqModelRun(const QdqModel *model, const QdqTensor *inputs,
                      size_t numInputs, const QdqRunOptions *options,
                      QdqOutputs **outputs) {
  return qdqModelRunFunction(model, "", inputs, numInputs, options, outputs);
}

QdqError *qdqModelRunFunction(const QdqModel *model, const char *function,
                              const QdqTensor *inputs, size_t numInputs,
                              const QdqRunOptions *options,
                              QdqOutputs **outputs) {
  return catchError([&] {
    RunOptions running = unwrap(options);
    running.function = function;
    *outputs =
        new QdqOutputs{model->model.run(unwrap(inputs, numInputs), running)};
  });
}

QdqError *qdqModelRunOnDevices(const QdqModel *model, const QdqTensor *inputs,
                               const int *devices, size_t numInputs,
                               const QdqRunOptions *options,
                               QdqOutputs **outputs) {
  return catchError([&] {
    TensorMap tensors = unwrap(inputs, numInputs);
    for (size_t index = 0; index < numInputs; ++index)
      tensors.at(inputs[index].name).device = devices[index];
    RunOptions running = unwrap(options);
    running.keepsOutputsOnDevices = true;
    *outputs = new QdqOutputs{model->model.run(tensors, running)};
  });
}

void qdqModelDestroy(QdqModel *model) { delete model; }

size_t qdqOutputsGetCount(const QdqOutputs *outputs) {
  return outputs->tensors.size();
}

QdqTensor qdqOutputsGet(const QdqOutputs *outputs, size_t index) {
  return wrap(outputs->tensors[index]);
}

int qdqOutputsGetDevice(const QdqOutputs *outputs, size_t index) {
  return outputs->tensors[index].device;
}

void qdqOutputsDestroy(QdqOutputs *outputs) { delete outputs; }

QdqError *qdqDecoderCreate(const QdqModel *model, QdqDecoder **decoder) {
  return catchError(
      [&] { *decoder = new QdqDecoder{Generation(model->model)}; });
}

QdqError *qdqDecoderSelect(const QdqDecoder *source, const int64_t *sequences,
                           size_t numSequences, QdqDecoder **decoder) {
  return catchError([&] {
    *decoder = new QdqDecoder{
        Generation(source->generation, {sequences, sequences + numSequences})};
  });
}

int64_t qdqDecoderGetVocabularySize(const QdqDecoder *decoder) {
  return decoder->generation.getVocabularySize();
}

int64_t qdqDecoderGetLength(const QdqDecoder *decoder) {
  return decoder->generation.getLength();
}

QdqError *qdqDecoderSetContext(QdqDecoder *decoder, const QdqTensor *tensors,
                               size_t numTensors) {
  return catchError(
      [&] { decoder->generation.setContext(unwrap(tensors, numTensors)); });
}

QdqError *qdqDecoderSetWindow(QdqDecoder *decoder, int64_t count) {
  return catchError([&] { decoder->generation.setWindow(count); });
}

QdqError *qdqDecoderRead(QdqDecoder *decoder, const QdqTokens *tokens,
                         float *logits, const QdqRunOptions *options) {
  return catchError([&] {
    decoder->generation.read({tokens->batch, tokens->count, tokens->ids,
                              tokens->positions, tokens->mask},
                             logits, unwrap(options));
  });
}

QdqError *qdqDecoderReadGreedily(QdqDecoder *decoder, int64_t *tokens,
                                 size_t batch, const int64_t *banned,
                                 size_t numBanned,
                                 const QdqRunOptions *options) {
  return catchError([&] {
    std::vector<int64_t> next(tokens, tokens + batch);
    decoder->generation.readGreedily(next, {banned, banned + numBanned},
                                     unwrap(options));
    std::copy(next.begin(), next.end(), tokens);
  });
}

QdqError *qdqDecoderReadSampling(QdqDecoder *decoder, int64_t *tokens,
                                 size_t batch, const int64_t *banned,
                                 size_t numBanned, const QdqSampling *sampling,
                                 const QdqRunOptions *options) {
  return catchError([&] {
    std::vector<int64_t> next(tokens, tokens + batch);
    decoder->generation.readSampling(
        next, {banned, banned + numBanned},
        {sampling->temperature, sampling->topK, sampling->topP, sampling->seed},
        unwrap(options));
    std::copy(next.begin(), next.end(), tokens);
  });
}

void qdqDecoderDestroy(QdqDecoder *decoder) { delete decoder; }
