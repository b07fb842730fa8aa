//===- Program.cpp - IR, and the values of its globals --------------------===//

#include "qdq/Utils/Program.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Utils/Slices.h"

using namespace mlir;
using namespace mlir::qdq;

void Program::eraseUnusedWeights() {
  eraseDeadOps(*module);
  DenseSet<StringRef> used;
  for (const SymbolTable::SymbolUse &use :
       SymbolTable::getSymbolUses(&module->getBodyRegion())
           .value_or(SymbolTable::UseRange({})))
    used.insert(use.getSymbolRef().getRootReference());
  for (auto global : llvm::make_early_inc_range(module->getOps<GlobalOp>()))
    if (!used.contains(global.getSymName()))
      global.erase();
  for (auto weight = weights.begin(); weight != weights.end();)
    weight = used.contains(weight->first) ? std::next(weight)
                                          : weights.erase(weight);
}
