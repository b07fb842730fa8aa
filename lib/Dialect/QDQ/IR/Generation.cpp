//===- Generation.cpp - The signature of a language model's step ----------===//

#include "qdq/Dialect/QDQ/IR/Generation.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

using namespace mlir;
using namespace mlir::qdq;

/// Keys and values are `[batch, heads, tokens, width]`.
static constexpr unsigned kTokenAxis = 2;

void qdq::declareGenerationStep(FunctionOpInterface function) {
  auto getName = [&](unsigned number) {
    auto name = function.getArgAttrOfType<StringAttr>(number, kNameAttrName);
    return name ? name.getValue() : StringRef();
  };
  if (function.getNumArguments() == 0 || function.getNumResults() == 0 ||
      getName(0) != "step_ids")
    return;
  Builder b(function.getContext());
  for (unsigned number : llvm::seq(function.getNumArguments())) {
    StringRef name = getName(number);
    if (name.starts_with("step_cache["))
      function.setArgAttr(number, kStateAttrName,
                          b.getAttr<StateAttr>(name, kTokenAxis));
    else if (name.starts_with("step_context["))
      function.setArgAttr(number, kRoleAttrName, b.getStringAttr("context"));
    else if (name.consume_front("step_"))
      function.setArgAttr(number, kRoleAttrName,
                          b.getStringAttr(name == "ids" ? "tokens" : name));
  }
  function.setResultAttr(0, kRoleAttrName, b.getStringAttr("logits"));
  for (unsigned number : llvm::seq(1U, function.getNumResults()))
    function.setResultAttr(
        number, kStateAttrName,
        b.getAttr<StateAttr>("step_cache[" + std::to_string(number - 1) + "]",
                             kTokenAxis));
}
