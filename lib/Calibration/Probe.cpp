//===- Probe.cpp - Looking at values while a model runs -------------------===//

#include "qdq/Calibration/Probe.h"
#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Codegen/IR/Kernel.h"
#include "qdq/Execution/Interrupt.h"
#include "qdq/Program/Program.h"
#include "qdq/Program/RuntimeTypes.h"
#include "qdq/Runtime/Error.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qdq;

std::vector<qdqrt::Tensor> qdq::runEachFunction(const qdqrt::Model &model,
                                                const qdqrt::TensorMap &batch,
                                                qdqrt::RunOptions options) {
  std::vector<std::string> functions = model.findFunctions(batch);
  // The runtime says what is wrong with the batch.
  if (functions.empty())
    return model.run(batch, options);
  std::vector<qdqrt::Tensor> results;
  for (const std::string &function : functions) {
    options.function = function;
    results = model.run(batch, options);
  }
  return results;
}

static size_t countWeightBytes(const qdqrt::TensorMap &weights) {
  size_t numBytes = 0;
  for (const auto &[name, tensor] : weights)
    numBytes += tensor.bytes.size();
  return numBytes;
}

DeviceAttr qdq::findCalibrationGpu(ModuleOp module,
                                   const qdqrt::TensorMap &weights) {
  // With fewer, generating code for a GPU takes longer than the CPU's runs do.
  constexpr size_t kLeastBytes = 512 << 20;
  if (countWeightBytes(weights) < kLeastBytes)
    return nullptr;
  DeviceAttr gpu = findGPU(module);
  return gpu && qdqrt::hasGpu(gpu.getOrdinal()) ? gpu : nullptr;
}

static SmallVector<Attribute> getInputNames(func::FuncOp function) {
  return llvm::map_to_vector(llvm::seq(function.getNumArguments()),
                             [&](unsigned index) {
                               return function.getArgAttr(index, kNameAttrName);
                             });
}

static bool hasInputsOfItsOwn(func::FuncOp function) {
  auto name = function->getAttrOfType<FlatSymbolRefAttr>(kVariantOfAttrName);
  auto main =
      name ? SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(function, name)
           : nullptr;
  return main && function.getNumArguments() > 0 &&
         llvm::none_of(getInputNames(function), [&](Attribute input) {
           return llvm::is_contained(getInputNames(main), input);
         });
}

Probe::Probe(ModuleOp source)
    : context(source.getContext()), copy(source.cloneWithoutRegions()) {
  context->loadDialect<linalg::LinalgDialect>();
  OpBuilder b(context);
  b.createBlock(&copy->getBodyRegion());
  for (Operation &op : source) {
    auto function = dyn_cast<func::FuncOp>(op);
    if (!function || !hasInputsOfItsOwn(function))
      b.clone(op, copies);
  }
}

static Value castElements(ImplicitLocOpBuilder &b, Value tensor, Type type) {
  if (getTensorType(tensor).getElementType() == type)
    return tensor;
  return buildElementwise(b, getSizes(b, tensor), tensor, [&](ValueRange x) {
    return buildCast(b, x[0], type);
  });
}

void Probe::addCall(Value value, bool replaces,
                    std::function<void(Floats)> callback) {
  std::string name = "qdq.probe" + std::to_string(callbacks.size());
  callbacks[name] = std::move(callback);
  auto readers = llvm::to_vector(llvm::make_pointer_range(value.getUses()));

  ImplicitLocOpBuilder b(value.getLoc(), context);
  b.setInsertionPointAfterValue(value);
  SmallVector<Value> operands = {castElements(b, value, b.getF32Type())};
  SmallVector<Type> results;
  if (replaces) {
    operands.push_back(buildEmpty(b, getSizes(b, value), b.getF32Type()));
    results.push_back(operands.back().getType());
  }
  auto callee = func::FuncOp::create(
      b.getLoc(), name, b.getFunctionType(TypeRange(operands), results));
  callee.setPrivate();
  callee->setDiscardableAttr(kFallbackAttrName,
                             b.getStringAttr(R"({"name":")" + name + "\"}"));
  copy->push_back(callee);
  auto call = func::CallOp::create(b, callee, operands);
  call->setDiscardableAttr(kDestinationsAttrName, b.getUnitAttr());
  if (!replaces)
    return;
  Value result =
      castElements(b, call.getResult(0), getTensorType(value).getElementType());
  if (result.getType() != value.getType())
    result = tensor::CastOp::create(b, value.getType(), result);
  for (OpOperand *reader : readers)
    reader->set(result);
}

void Probe::watch(Value value, std::function<void(Floats)> read) {
  if (value)
    addCall(value, /*replaces=*/false, std::move(read));
}

void Probe::intercept(Value value, std::function<void(Floats)> edit) {
  if (value)
    addCall(value, /*replaces=*/true, std::move(edit));
}

void Probe::dropQuantizers() {
  copy->walk([](FakeQuantOp op) {
    // The others need no range, and may change their values a lot.
    if (op.getFormat().getTraits().scaling != Scaling::Range &&
        !op->hasAttr(kGPTQAttrName))
      return;
    op.replaceAllUsesWith(op.getInput());
    op.erase();
  });
}

void Probe::dropResults() {
  copy->walk([](ObserveOp op) { op.erase(); });
  for (auto function : copy->getOps<func::FuncOp>()) {
    if (!function.isPublic())
      continue;
    function.walk([](func::ReturnOp end) { end->setOperands({}); });
    function.removeResAttrsAttr();
    function.setType(
        FunctionType::get(context, function.getArgumentTypes(), {}));
  }
}

qdqrt::RunOptions Probe::addCallbacks(const qdqrt::RunOptions &options) const {
  qdqrt::RunOptions extended = options;
  extended.fallback = [&](const qdqrt::Fallback &call,
                          const std::vector<qdqrt::Tensor> &inputs,
                          const std::vector<qdqrt::Tensor> &outputs) {
    auto callback = callbacks.find(call.name);
    if (callback == callbacks.end() && !options.fallback)
      qdqrt::fail("the operator '", call.name,
                  "' is left to PyTorch, so this model runs only from Python");
    if (callback == callbacks.end())
      return options.fallback(call, inputs, outputs);
    if (!outputs.empty())
      llvm::copy(inputs[0].bytes.view(), outputs[0].bytes.data());
    callback->second(Floats(outputs.empty() ? inputs[0] : outputs[0]));
  };
  return extended;
}

LogicalResult Probe::compile(const qdqrt::TensorMap &weights,
                             const qdqrt::RunOptions &options) {
  copies.clear();
  Program program{std::move(copy), weights};
  program.eraseUnusedWeights();
  program.extractConstants();
  usedWeights = std::move(program.weights);
  auto load = [&](OwningOpRef<ModuleOp> module, std::optional<int> cudaArch) {
    constexpr size_t kMostPackedBytes = 768 << 20;
    FailureOr<Executable> executable = Executable::create(
        std::move(module), cudaArch,
        /*packsWeights=*/countWeightBytes(usedWeights) <= kMostPackedBytes);
    code.reset();
    if (succeeded(executable))
      code = executable->emitForHost();
    if (code)
      model = code->load(usedWeights, addCallbacks(options));
  };
  if (findCalibrationGpu(*program.module, weights)) {
    // The float model may not fit where the quantized one will.
    ScopedDiagnosticHandler silencer(context, [](Diagnostic &) {});
    load(program.module->clone(), getDefaultArch(*program.module));
  }
  if (!model)
    load(std::move(program.module), std::nullopt);
  return success(model != nullptr);
}

void Probe::silence() {
  for (auto &entry : callbacks)
    entry.second = [](Floats) {};
}

FailureOr<std::vector<qdqrt::Tensor>>
Probe::run(const qdqrt::TensorMap &batch, const Twine &name,
           const qdqrt::RunOptions &options) {
  std::vector<qdqrt::Tensor> results;
  if (!model && code)
    model = code->load(usedWeights, addCallbacks(options));
  if (!model || failed(checkInterrupt(context)) ||
      failed(callRuntime(
          UnknownLoc::get(context),
          [&] {
            results = runEachFunction(*model, batch, addCallbacks(options));
          },
          name + ": ")))
    return failure();
  return results;
}
