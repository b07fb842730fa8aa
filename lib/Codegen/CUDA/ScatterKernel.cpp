//===- ScatterKernel.cpp - Updates in order, in place ---------------------===//
//
// A thread takes one point of the independent loops, and runs the others in
// order. Atomics would keep more threads busy, but give a sum other bits in
// each run.
//
//===----------------------------------------------------------------------===//

#include "Launcher.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

static Index getLoopLength(KernelBuilder &k, const ScatterNest &nest,
                           unsigned loop) {
  return k.index(k.getScalar(nest.getLength(loop)));
}

static Index countIndependentPoints(KernelBuilder &k, const ScatterNest &nest) {
  Index count = k.index(1);
  for (unsigned loop : llvm::seq<unsigned>(nest.loops.size()))
    if (nest.isIndependent(loop))
      count = count * getLoopLength(k, nest, loop);
  return count;
}

/// Runs the loops for which `point` has no position.
static void emitOrderedLoops(DeviceKernel &k, const ScatterNest &nest,
                             SmallVector<Value> point) {
  Value *open = llvm::find(point, Value());
  if (open == point.end())
    return k.getLanes(point, std::nullopt, k.index(0)).update(nest);
  k.forRange(getLoopLength(k, nest, open - point.begin()), 1,
             [&](Index position) {
               *open = position;
               emitOrderedLoops(k, nest, point);
             });
}

LogicalResult cuda::addScatter(Launcher &launcher, kernel::FuncOp function,
                               kernel::GpuScatterAttr config) {
  ScatterNest nest = cast<kernel::ScatterOp>(function.getMainStage()).getNest();
  int64_t threads = config.getThreads();
  Index numBlocks = countIndependentPoints(launcher, nest).ceilDiv(threads);
  return launcher.add(
      {config.getName(), nullptr, numBlocks, threads, /*numLanes=*/1},
      [&](DeviceKernel &k) {
        Index flat = k.block * threads + k.thread;
        k.when(flat < countIndependentPoints(k, nest), [&] {
          SmallVector<Value> point(nest.loops.size());
          for (unsigned loop :
               llvm::reverse(llvm::seq<unsigned>(point.size()))) {
            if (!nest.isIndependent(loop))
              continue;
            Index length = getLoopLength(k, nest, loop).max(1);
            point[loop] = flat % length;
            flat = flat / length;
          }
          emitOrderedLoops(k, nest, point);
        });
        return Value();
      });
}
