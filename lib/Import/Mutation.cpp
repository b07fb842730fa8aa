//===- Mutation.cpp - In-place operators as values ------------------------===//

#include "Mutation.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::qdq;

std::string qdq::getFunctionalTarget(StringRef target) {
  StringRef name = target.split('.').first;
  StringRef overload = target.drop_front(name.size());
  if (name.starts_with("__i") && name.ends_with("__") && name != "__invert__")
    return ("__" + name.drop_front(3) + overload).str();
  if (name.ends_with("_") && !name.ends_with("__"))
    return (name.drop_back() + overload).str();
  return "";
}

/// Whether PyTorch may return the input's own memory.
static bool mayReturnView(aten::CallOp op) {
  static const llvm::StringSet<> views = {
      "_unsafe_view", "adjoint",   "alias",      "as_strided",
      "broadcast_to", "chunk",     "contiguous", "detach",
      "diagonal",     "dsplit",    "expand",     "expand_as",
      "flatten",      "hsplit",    "mH",         "mT",
      "moveaxis",     "movedim",   "narrow",     "numpy_T",
      "permute",      "ravel",     "reshape",    "reshape_as",
      "select",       "slice",     "split",      "split_with_sizes",
      "squeeze",      "swapaxes",  "swapdims",   "t",
      "tensor_split", "transpose", "unbind",     "unflatten",
      "unfold",       "unsqueeze", "view",       "view_as",
      "vsplit"};
  StringRef name = op.getBaseName();
  if (name == "to" || name == "type_as")
    return getElementTypeOrSelf(op.getInputs()[0]) ==
               getElementTypeOrSelf(op.getResult(0)) &&
           !op.getBool("copy").value_or(false);
  return views.contains(name) || name.contains("dropout");
}

AliasTracker::View AliasTracker::lookup(Value tensor) const {
  return views.lookup_or(tensor, View{tensor});
}

void AliasTracker::addCall(aten::CallOp op) {
  if (op.getInputs().empty() || op.getNumResults() == 0 || !mayReturnView(op))
    return;
  View source = lookup(op.getInputs()[0]);
  for (Value result : op.getResults())
    views[result] = source;
}

void AliasTracker::addMutation(Value target, Value result) {
  View changed{getBase(target), result.getDefiningOp()};
  views[result] = changed;
  baseVersions[changed.base] = changed.version;
  successors[target] = result;
}

void AliasTracker::addYield(Value inner, Value outer) {
  View view = lookup(inner);
  views[outer] = view;
  successors[inner] = outer;
}

Value AliasTracker::getCurrent(Value tensor) const {
  while (Value next = successors.lookup(tensor))
    tensor = next;
  return tensor;
}

Operation *AliasTracker::findMissedMutation(Value tensor) const {
  View view = lookup(tensor);
  Operation *latest = baseVersions.lookup(view.base);
  return latest == view.version ? nullptr : latest;
}
