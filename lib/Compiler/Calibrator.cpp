//===- Calibrator.cpp - Recording ranges on sample inputs -----------------===//

#include "qdq/Compiler/Calibrator.h"
#include "EmbedWeights.h"
#include "Executable.h"
#include "qdq/Compiler/Passes.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Utils/RuntimeTypes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_CALIBRATEPASS
#include "qdq/Compiler/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;
namespace fs = llvm::sys::fs;

static llvm::SetVector<GlobalOp> getObservedGlobals(ModuleOp module) {
  SymbolTable symbols(module);
  llvm::SetVector<GlobalOp> globals;
  module.walk([&](ObserveOp op) {
    globals.insert(symbols.lookup<GlobalOp>(op.getGlobal()));
  });
  return globals;
}

bool Calibrator::isNeeded(ModuleOp module) {
  return module.walk([](ObserveOp) { return WalkResult::interrupt(); })
      .wasInterrupted();
}

static SmallVector<Attribute> getInputNames(func::FuncOp function) {
  return llvm::map_to_vector(llvm::seq(function.getNumArguments()),
                             [&](unsigned index) {
                               return function.getArgAttr(index, kNameAttrName);
                             });
}

/// Such an entry, as for generation, takes no batch. It only reads the ranges.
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

LogicalResult Calibrator::compile(const qdqrt::RunOptions &options) {
  OwningOpRef<ModuleOp> copy = module.clone();
  llvm::SetVector<GlobalOp> globals = getObservedGlobals(*copy);
  for (auto function : llvm::make_early_inc_range(copy->getOps<func::FuncOp>()))
    if (hasInputsOfItsOwn(function))
      function.erase();
  copy->walk([](FakeQuantOp op) {
    // The others need no range, and may change their values a lot.
    if (op.getFormat().getTraits().scaling != Scaling::Range)
      return;
    op.replaceAllUsesWith(op.getInput());
    op.erase();
  });
  // The functions return the ranges instead of their results.
  for (GlobalOp global : globals)
    if (!global.getValueAttr())
      global.setValueAttr(ObserveOp::getEmptyRange(module.getContext()));
  copy->walk([&](func::ReturnOp end) {
    func::FuncOp function = end.getParentOp();
    if (!function.isPublic())
      return;
    ImplicitLocOpBuilder b(end.getLoc(), end);
    end->setOperands(
        llvm::map_to_vector(globals, [&](GlobalOp global) -> Value {
          return LoadOp::create(b, global);
        }));
    function.removeResAttrsAttr();
    function.setType(
        b.getFunctionType(function.getArgumentTypes(), end.getOperandTypes()));
  });

  FailureOr<Executable> executable = Executable::create(std::move(copy));
  if (succeeded(executable))
    model = executable->load(weights, options);
  return success(model != nullptr);
}

LogicalResult Calibrator::observe(const qdqrt::TensorMap &batch,
                                  const Twine &name,
                                  const qdqrt::RunOptions &options) {
  if (!model && failed(compile(options)))
    return failure();
  return callRuntime(
      UnknownLoc::get(module.getContext()),
      [&] { ranges = model->run(batch, options); },
      "calibration " + name + ": ");
}

LogicalResult Calibrator::observeFiles(StringRef path) {
  Location loc = UnknownLoc::get(module.getContext());
  std::vector<std::string> files;
  if (!fs::is_directory(path))
    files.push_back(path.str());
  std::error_code error;
  for (fs::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    // Hidden files, such as those that macOS leaves, are no batches.
    StringRef name = llvm::sys::path::filename(entry->path());
    if (name.ends_with_insensitive(".safetensors") && !name.starts_with('.'))
      files.push_back(entry->path());
  }
  if (files.empty())
    return emitError(loc) << "the calibration folder '" << path
                          << "' holds no .safetensors file";
  llvm::sort(files);
  for (const std::string &file : files) {
    qdqrt::TensorMap batch;
    if (failed(
            callRuntime(loc, [&] { batch = qdqrt::readSafetensors(file); })) ||
        failed(observe(batch, "batch '" + file + "'")))
      return failure();
  }
  return success();
}

LogicalResult Calibrator::finish() {
  model = nullptr;
  DenseSet<StringRef> unreached;
  for (auto [index, each] :
       llvm::enumerate(getObservedGlobals(module).takeVector())) {
    GlobalOp global = each;
    if (!ranges.empty())
      global.setValueAttr(DenseElementsAttr::get(
          global.getType(),
          ArrayRef(reinterpret_cast<const float *>(ranges[index].bytes.data()),
                   2)));
    if (!global.getValueAttr() ||
        global.getValueAttr() == ObserveOp::getEmptyRange(module.getContext()))
      unreached.insert(global.getSymName());
  }

  for (auto function :
       llvm::make_early_inc_range(module.getOps<func::FuncOp>())) {
    ObserveOp blind;
    function.walk([&](ObserveOp op) {
      if (!blind && unreached.contains(op.getGlobal()))
        blind = op;
      else
        op.erase();
    });
    if (!blind)
      continue;
    if (ranges.empty())
      return emitError(UnknownLoc::get(module.getContext()))
             << "the recipe has calibrated activations, but there is no "
                "calibration data; pass some batches, or use 'w8a8-dynamic'";
    if (!function->hasAttr(kVariantOfAttrName))
      return emitError(blind.getLoc())
             << "calibration gave '" << blind.getGlobal()
             << "' no finite value";
    emitWarning(blind.getLoc())
        << "the model takes another path for " << function.getArgumentTypes()
        << ", which calibration never did; such inputs will be refused";
    function.erase();
  }
  for (auto global : llvm::make_early_inc_range(module.getOps<GlobalOp>()))
    if (unreached.contains(global.getSymName()))
      global.erase();
  return success();
}

namespace {
struct CalibratePass : qdq::impl::CalibratePassBase<CalibratePass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    addDialectsForRunning(registry);
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (!Calibrator::isNeeded(module))
      return markAllAnalysesPreserved();
    FailureOr<qdqrt::TensorMap> tensors = readWeights(module, weights);
    if (failed(tensors))
      return signalPassFailure();
    Calibrator calibrator(module, *tensors);
    if ((!batches.empty() && failed(calibrator.observeFiles(batches))) ||
        failed(calibrator.finish()))
      signalPassFailure();
  }
};
} // namespace
