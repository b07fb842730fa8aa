//===- LinalgPrecision.cpp - The float types inside a linalg op -----------===//

#include "qdq/Builders/LinalgPrecision.h"
#include "qdq/Builders/FloatTypes.h"
#include "qdq/Builders/Slices.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/CastInterfaces.h"

using namespace mlir;
using namespace mlir::qdq;

namespace {
/// Changes the types of scalars. Readers keep getting the type that they had,
/// unless they ask for the value from before it was cast.
class ScalarRetyper {
public:
  explicit ScalarRetyper(Location loc) : b(loc, loc.getContext()) {}

  void retype(Value value, Type type) {
    Type former = value.getType();
    SmallVector<OpOperand *> uses(llvm::make_pointer_range(value.getUses()));
    value.setType(type);
    b.setInsertionPointAfterValue(value);
    Value restored = buildFloatCast(b, value, former);
    sources[restored] = value;
    for (OpOperand *use : uses)
      use->set(restored);
  }

  void readAs(OpOperand &use, Type type) {
    b.setInsertionPoint(use.getOwner());
    use.set(buildFloatCast(b, sources.lookup_or(use.get(), use.get()), type));
  }

private:
  ImplicitLocOpBuilder b;
  DenseMap<Value, Value> sources;
};
} // namespace

void qdq::computeInF32(linalg::LinalgOp op) {
  Block *body = op.getBlock();
  Type f32 = Float32Type::get(op.getContext());
  SmallVector<Operation *> arithmetic;
  for (Operation &inner : body->without_terminator())
    if (inner.hasTrait<OpTrait::Elementwise>() && !isa<CastOpInterface>(inner))
      arithmetic.push_back(&inner);

  ScalarRetyper retyper(op.getLoc());
  for (auto [operand, argument] :
       llvm::zip(op->getOperands(), body->getArguments()))
    if (Type type = getElementTypeOrSelf(operand); argument.getType() != type)
      retyper.retype(argument, type);

  for (Operation *inner : arithmetic) {
    for (OpOperand &operand : inner->getOpOperands())
      if (Type type = operand.get().getType(); isHalf(type) || type.isF32())
        retyper.readAs(operand, f32);
    for (Value result : inner->getResults())
      if (isHalf(result.getType()))
        retyper.retype(result, f32);
  }

  for (auto [yielded, init, result] :
       llvm::zip(body->getTerminator()->getOpOperands(), op.getDpsInits(),
                 op->getResults())) {
    if (isa<FloatType>(yielded.get().getType()))
      retyper.readAs(yielded, getElementTypeOrSelf(init));
    result.setType(init.getType());
  }
  eraseDeadOps(op);
}
