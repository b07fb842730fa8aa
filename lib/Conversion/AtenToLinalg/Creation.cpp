//===- Creation.cpp - Tensors made from positions and scalars -------------===//

#include "Lowering.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

static LoweringFn filledWith(double value) {
  return [=](Lowering &l) {
    return buildFilled(l.b, l.sizes, buildNumber(l.b, l.type, value));
  };
}

static LoweringFn filledWithArgument(StringRef name) {
  return [=](Lowering &l) {
    return l.buildPointwise({name}, l.type, [](ValueRange x) { return x[0]; });
  };
}

static Value lowerArange(Lowering &l) {
  if (l.getRank() != 1)
    return nullptr;
  ImplicitLocOpBuilder &b = l.b;
  OpFoldResult start = l.op.getArgument("start");
  OpFoldResult step = l.op.getArgument("step");
  OpFoldResult arguments[] = {start ? start : b.getI64IntegerAttr(0),
                              step ? step : b.getI64IntegerAttr(1)};
  // PyTorch steps in the widest type of the result's kind.
  Type wide = isa<FloatType>(l.type) ? Type(b.getF64Type()) : b.getI64Type();
  return l.buildPointwise(arguments, wide, [&](ValueRange x) {
    return add(b, x[0], mul(b, buildCast(b, buildPosition(b, 0), wide), x[1]));
  });
}

/// Keeps the elements whose column minus row is `keep` to the diagonal.
static LoweringFn triangle(arith::CmpIPredicate keep) {
  return [=](Lowering &l) -> Value {
    ImplicitLocOpBuilder &b = l.b;
    OpFoldResult stated = l.op.getArgument("diagonal");
    Value diagonal =
        l.buildScalar(stated ? stated : b.getIndexAttr(0), b.getIndexType());
    if (l.getRank() < 2 || !diagonal)
      return nullptr;
    return l.buildPointwise({"self"}, l.type, [&](ValueRange x) {
      Value column = buildPosition(b, l.getRank() - 1);
      Value row = buildPosition(b, l.getRank() - 2);
      Value isKept =
          arith::CmpIOp::create(b, keep, column, add(b, row, diagonal));
      return arith::SelectOp::create(b, isKept, x[0], number(b, x[0], 0));
    });
  };
}

void aten::addCreationLowerings(LoweringTable &table) {
  // Zeros for `empty` too, so that every run gives the same bits.
  table.add("zeros zeros_like new_zeros zero empty.memory_format empty_like "
            "new_empty empty_strided",
            filledWith(0));
  table.add("ones ones_like new_ones", filledWith(1));
  table.add("full full_like new_full", filledWithArgument("fill_value"));
  table.add("fill.Scalar fill.Tensor", filledWithArgument("value"));
  table.add("scalar_tensor", filledWithArgument("s"));
  table.add("arange arange.start arange.start_step", lowerArange);
  table.add("tril", triangle(arith::CmpIPredicate::sle));
  table.add("triu", triangle(arith::CmpIPredicate::sge));
}
