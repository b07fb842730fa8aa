//===- GenerationStep.cpp - A second way into a language model ------------===//

#include "qdq/Compiler/Compiler.h"
#include "qdq/Dialect/QDQ/IR/Generation.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;
using namespace mlir::qdq;

/// Two weights are one if these are equal. Null for a global without data.
static std::pair<const void *, Type> identifyWeight(const Program &program,
                                                    GlobalOp global) {
  auto weight = program.weights.find(global.getSymName().str());
  return {weight == program.weights.end() ? nullptr
                                          : weight->second.bytes.data(),
          global.getType()};
}

/// Moves the globals that `program` lacks there. Returns the name in `program`
/// for each name in `other`.
static DenseMap<StringAttr, StringAttr> mergeGlobals(Program &program,
                                                     Program &other,
                                                     SymbolTable &symbols,
                                                     Block::iterator position) {
  DenseMap<std::pair<const void *, Type>, GlobalOp> byMemory;
  for (GlobalOp global : program.module->getOps<GlobalOp>())
    if (auto key = identifyWeight(program, global); key.first)
      byMemory[key] = global;

  DenseMap<StringAttr, StringAttr> names;
  for (GlobalOp global :
       llvm::make_early_inc_range(other.module->getOps<GlobalOp>())) {
    StringAttr name = global.getSymNameAttr();
    if (GlobalOp known = byMemory.lookup(identifyWeight(other, global))) {
      names[name] = known.getSymNameAttr();
      continue;
    }
    global->remove();
    names[name] = symbols.insert(global, position);
    if (auto weight = other.weights.extract(name.str()))
      program.weights[names[name].str()] = std::move(weight.mapped());
  }
  return names;
}

void qdq::addGenerationStep(Program &program, Program other) {
  SymbolTable symbols(*program.module);
  func::FuncOp main = *program.module->getOps<func::FuncOp>().begin();
  DenseMap<StringAttr, StringAttr> names =
      mergeGlobals(program, other, symbols, main->getIterator());
  for (auto function :
       llvm::make_early_inc_range(other.module->getOps<func::FuncOp>())) {
    function.walk([&](LoadOp load) {
      load.setGlobal(names.lookup(load.getGlobalAttr().getAttr()));
    });
    function->remove();
    function.setName("step");
    declareGenerationStep(function);
    // Which gives its layers the names, and so the ranges, of those in `main`.
    function->setDiscardableAttr(kVariantOfAttrName, SymbolRefAttr::get(main));
    symbols.insert(function);
  }
}
