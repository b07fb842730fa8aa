//===- TargetOptions.cpp - Targets that options name ----------------------===//

#include "qdq/Codegen/Transforms/TargetOptions.h"

#include "mlir/IR/Diagnostics.h"

using namespace mlir;

const qdqrt::CpuTarget *qdq::parseCpuTarget(StringRef name, Location loc) {
  if (name.empty())
    return &qdqrt::getPortableCpuTarget(qdqrt::getHostArchitecture());
  const qdqrt::CpuTarget *target = qdqrt::findCpuTarget(name);
  if (!target)
    emitError(loc) << "there is no instruction set '" << name << "'; choose "
                   << qdqrt::listCpuTargets();
  return target;
}

const qdqrt::GpuTarget *qdq::parseGpuTarget(StringRef name, Location loc) {
  if (name.empty())
    return &qdqrt::getGpuTargets().front();
  const qdqrt::GpuTarget *target = qdqrt::findGpuTarget(name);
  if (target && !target->isSpecific)
    return target;
  emitError(loc) << "there is no CUDA architecture '" << name
                 << "'; the choices are " << qdqrt::listGpuTargets()
                 << ", and code for one runs on all later GPUs";
  return nullptr;
}
