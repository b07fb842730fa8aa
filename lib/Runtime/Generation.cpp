//===- Generation.cpp - Runs a language model's step ----------------------===//

#include "qdq/Runtime/Generation.h"
#include "GenerationGpu.h"
#include "Sampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

using namespace qdqrt;

Generation::Generation(const Model &model) : Generation(*model.state) {}

Generation::~Generation() = default;

Generation::Step Generation::bind(const Entry &entry) {
  Step step{&entry, {}, {}};
  auto refuse = [&](const Port &port) {
    fail(
        "the step for generation has '", port.name,
        "', which is neither state nor of the role and the type that it needs");
  };
  for (const Port &input : entry.inputs) {
    if (!input.state.empty())
      step.inputs.push_back(&state.getTensor(state.find(input.state)));
    else if (input.role == Role::None || input.role == Role::Logits)
      refuse(input);
    else if (input.role == Role::Context)
      step.inputs.push_back(&context[input.name]);
    else
      step.inputs.push_back(input.role == Role::Tokens      ? &ids
                            : input.role == Role::Positions ? &positions
                                                            : &mask);
  }
  for (const Port &output : entry.outputs) {
    const auto &[dtype, shape] = output.type;
    step.outputs.emplace_back();
    if (!output.state.empty())
      step.outputs.back() = state.find(output.state);
    else if (output.role == Role::Logits && dtype == DType::F32 &&
             shape.size() == 2 && shape[1] > 0)
      vocabularySize = shape[1];
    else
      refuse(output);
  }
  std::set distinct(step.outputs.begin(), step.outputs.end());
  if (distinct.size() != step.outputs.size() ||
      distinct.size() != model.signature.state.size() + 1)
    fail("a step for generation has to give the logits, and to append to each "
         "state once");
  return step;
}

Generation::Generation(ModelState &model)
    : model(model), gpu(GenerationGpu::create(model)),
      state(model.signature.state,
            gpu ? gpu->getMemory() : StateMemory::getHost()) {
  auto takesTokens = [](const Port &input) {
    return input.role == Role::Tokens;
  };
  for (const Entry &entry : model.signature.entries)
    if (std::any_of(entry.inputs.begin(), entry.inputs.end(), takesTokens))
      steps.push_back(bind(entry));
  if (steps.empty())
    fail("the model was compiled without a step for generation");
}

Generation::Generation(const Generation &source,
                       const std::vector<int64_t> &sequences)
    : Generation(source.model) {
  std::scoped_lock lock(source.mutex);
  state.select(source.state, sequences);
  selectContext(source, sequences);
  window = source.window;
  numDropped = source.numDropped;
  int64_t length = state.getLength();
  for (int64_t sequence : length > 0 ? sequences : std::vector<int64_t>()) {
    auto row = source.lastMask.begin() + sequence * length;
    lastMask.insert(lastMask.end(), row, row + length);
    lastPositions.push_back(source.lastPositions[sequence]);
  }
}

void Generation::setContext(const TensorMap &tensors) {
  std::scoped_lock lock(mutex);
  int64_t batch = 0;
  for (const auto &[name, own] : context) {
    auto given = tensors.find(name);
    if (given == tensors.end() || given->second.type.shape.empty() ||
        given->second.device != kHost ||
        (batch > 0 && given->second.type.shape[0] != batch))
      fail("the context needs '", name,
           "' on the CPU, with a row for each sequence");
    batch = given->second.type.shape[0];
  }
  for (auto &[name, own] : context)
    own = {tensors.at(name).type, Bytes::copy(tensors.at(name).bytes.view())};
  contextRows.resize(batch);
  std::iota(contextRows.begin(), contextRows.end(), 0);
}

void Generation::selectContext(const Generation &source,
                               const std::vector<int64_t> &sequences) {
  if (source.contextRows.empty())
    return;
  for (int64_t sequence : sequences)
    contextRows.push_back(source.contextRows.at(sequence));
  for (auto &[name, own] : context) {
    const Tensor &from = own = source.context.at(name);
    // Beams only change places with those of the same input.
    if (contextRows == source.contextRows)
      continue;
    TensorType type = from.type;
    size_t rowBytes = from.bytes.size() / type.shape[0];
    type.shape[0] = static_cast<int64_t>(sequences.size());
    Tensor rows = Tensor::allocate(type);
    for (size_t row = 0; row < sequences.size(); ++row)
      std::copy_n(from.bytes.data() + sequences[row] * rowBytes, rowBytes,
                  rows.bytes.data() + row * rowBytes);
    own = std::move(rows);
  }
}

void Generation::setWindow(int64_t count) {
  if (count < 1)
    fail("a window must hold a token, but is ", count);
  std::scoped_lock lock(mutex);
  window = count;
}

static std::vector<int64_t> takeLastColumns(const int64_t *rows, int64_t batch,
                                            int64_t width, int64_t count) {
  std::vector<int64_t> kept;
  for (int64_t row = 1; row <= batch; ++row)
    kept.insert(kept.end(), rows + row * width - count, rows + row * width);
  return kept;
}

/// Only once in a window's length, since it copies the others.
void Generation::dropOldTokens() {
  int64_t length = state.getLength();
  if (window == 0 || length / 2 < window)
    return;
  state.keepLast(window);
  lastMask = takeLastColumns(lastMask.data(), state.getBatch(), length, window);
  lastGpuMask = {};
  numDropped += length - window;
}

Tensor Generation::runStep(float *logits, const RunOptions &options) {
  auto admits = [](const Port &stated, const Tensor *input) {
    return stated.type.admits(input->type);
  };
  std::string objection;
  for (const Step &step : steps) {
    const std::vector<Port> &ports = step.entry->inputs;
    if (!std::equal(ports.begin(), ports.end(), step.inputs.begin(), admits))
      continue;
    std::vector<Tensor> outputs(step.outputs.size());
    Tensor *result = nullptr;
    for (size_t place = 0; place < outputs.size(); ++place) {
      if (std::optional<size_t> number = step.outputs[place])
        outputs[place] = gpu ? state.getRoom(*number, ids.type.shape[1])
                             : additions[*number];
      else
        result = &outputs[place];
    }
    if (!gpu)
      *result = Tensor::borrow({DType::F32, {state.getBatch(), vocabularySize}},
                               logits);
    try {
      if (gpu)
        callInPlace(model, *step.entry, step.inputs, options, outputs,
                    state.getCapacity());
      else
        callInto(model, *step.entry, step.inputs, options, outputs);
      return *result;
    } catch (const Rejection &rejection) {
      if (objection.empty())
        objection = std::string(": ") + rejection.what();
    }
  }
  fail("the model cannot read ", ids.type.str(), " after ", getLength(),
       " tokens", objection);
}

void Generation::prepare(const Tokens &tokens) {
  if (tokens.batch < 1 || tokens.count < 1)
    fail("there are no tokens to read");
  if (!context.empty() &&
      static_cast<int64_t>(contextRows.size()) != tokens.batch)
    fail("the model needs a context, such as its encoder's, for each of ",
         tokens.batch, " sequences, but has ", contextRows.size());
  state.reserve(tokens.batch, tokens.count);
  int64_t total = state.getLength() + tokens.count;
  auto borrow = [&](const int64_t *data, int64_t count) {
    return Tensor::borrow({DType::I64, {tokens.batch, count}},
                          const_cast<int64_t *>(data));
  };
  ids = borrow(tokens.ids, tokens.count);
  positions = borrow(tokens.positions, tokens.count);
  mask = borrow(tokens.mask, total);
  if (!gpu && additionsShape != ids.type.shape) {
    additions = state.allocate(tokens.count);
    additionsShape = ids.type.shape;
  }
}

void Generation::commit(const Tokens &tokens) {
  if (gpu) {
    state.advance(tokens.count);
    lastGpuMask = mask;
  } else {
    state.append(additions, tokens.count);
  }
  lastMask.assign(tokens.mask, tokens.mask + tokens.batch * state.getLength());
  lastPositions.resize(tokens.batch);
  for (int64_t sequence = 0; sequence < tokens.batch; ++sequence)
    lastPositions[sequence] =
        tokens.positions[(sequence + 1) * tokens.count - 1];
}

void Generation::read(const Tokens &given, float *logits,
                      const RunOptions &options) {
  std::scoped_lock lock(mutex);
  dropOldTokens();
  Tokens tokens = given;
  std::vector<int64_t> recent;
  if (numDropped > 0 && given.count > 0) {
    recent = takeLastColumns(given.mask, given.batch, getLength() + given.count,
                             state.getLength() + given.count);
    tokens.mask = recent.data();
  }
  prepare(tokens);
  if (gpu)
    mask = gpu->upload(mask.type, tokens.mask);
  Tensor result = runStep(logits, options);
  if (gpu)
    gpu->download(result, logits);
  commit(tokens);
}

void Generation::readNext(std::vector<int64_t> &tokens,
                          const std::vector<int64_t> &banned,
                          const Sampling *sampling, const RunOptions &options) {
  std::scoped_lock lock(mutex);
  dropOldTokens();
  int64_t batch = state.getBatch(), length = state.getLength();
  if (length == 0 || static_cast<int64_t>(tokens.size()) != batch)
    fail("got ", tokens.size(), " tokens to continue ", length > 0 ? batch : 0,
         " sequences");
  std::vector<int64_t> nextPositions = lastPositions,
                       nextMask(batch * (length + 1), 1);
  for (int64_t sequence = 0; sequence < batch; ++sequence) {
    ++nextPositions[sequence];
    std::copy_n(&lastMask[sequence * length], length,
                &nextMask[sequence * (length + 1)]);
  }
  Tokens next{batch, 1, tokens.data(), nextPositions.data(), nextMask.data()};
  prepare(next);
  if (gpu) {
    mask = lastGpuMask.bytes.data() ? gpu->extendMask(lastGpuMask, options)
                                    : gpu->upload(mask.type, next.mask);
    std::vector<int64_t> chosen =
        gpu->choose(runStep(nullptr, options), banned, sampling, options);
    commit(next);
    tokens = std::move(chosen);
    return;
  }

  int64_t vocabulary = getVocabularySize();
  nextLogits.resize(batch * vocabulary);
  runStep(nextLogits.data(), options);
  commit(next);
  std::mt19937_64 random(sampling ? sampling->seed : 0);
  for (int64_t sequence = 0; sequence < batch; ++sequence) {
    float *logits = &nextLogits[sequence * vocabulary];
    for (int64_t token : banned)
      if (token >= 0 && token < vocabulary)
        logits[token] = -INFINITY;
    tokens[sequence] = sampling ? drawToken(logits, vocabulary, *sampling,
                                            std::ldexp(random() >> 11, -53))
                                : findGreatest(logits, vocabulary);
  }
}

void Generation::readGreedily(std::vector<int64_t> &tokens,
                              const std::vector<int64_t> &banned,
                              const RunOptions &options) {
  readNext(tokens, banned, nullptr, options);
}

void Generation::readSampling(std::vector<int64_t> &tokens,
                              const std::vector<int64_t> &banned,
                              const Sampling &sampling,
                              const RunOptions &options) {
  if (!(sampling.temperature > 0) || std::isinf(sampling.temperature))
    fail("the temperature must be finite and above 0, but is ",
         sampling.temperature);
  bool isShare = sampling.topP >= 0 && sampling.topP <= 1;
  if (sampling.topK < 0 || !isShare)
    fail("top-k must be 0 or more, and top-p from 0 to 1, but they are ",
         sampling.topK, " and ", sampling.topP);
  readNext(tokens, banned, &sampling, options);
}
