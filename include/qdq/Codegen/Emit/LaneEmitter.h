//===- LaneEmitter.h - Generic ops, a vector at a time ----------*- C++ -*-===//

#ifndef QDQ_CODEGEN_EMIT_LANEEMITTER_H
#define QDQ_CODEGEN_EMIT_LANEEMITTER_H

#include "qdq/Codegen/Emit/KernelBuilder.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::qdq {

/// What a scalar of the source is across the lanes of a step.
struct Lanes {
  Lanes() = default;
  /// The same in every lane if `value` is a scalar, or else a vector.
  Lanes(Value value) : value(value) {}
  Lanes(Index index) : value(index) {}
  /// The integer `first + lane / run * step`.
  Lanes(Value first, Value step, int64_t run = 1)
      : value(first), step(step), run(run) {}

  bool isVector() const { return isa<VectorType>(value.getType()); }
  bool isUniform() const { return !step && !isVector(); }
  bool isAdjacent() const { return step && run == 1 && isOneInteger(step); }

  Value value;
  Value step;
  /// A power of two, up to the number of lanes.
  int64_t run = 1;
};

/// Vectorizes the bodies of a kernel's generic ops for one step of its
/// innermost loop. Uniform values stay scalar, and are computed before that
/// loop.
class LaneEmitter {
public:
  LaneEmitter(KernelBuilder &k, const VectorStep &step);
  /// For values that are uniform, at the builder's position.
  explicit LaneEmitter(KernelBuilder &k);

  /// Sets the point in the stage's loops; `laneLoop`, if there is one,
  /// runs across the lanes from the step's start.
  void setPoint(ArrayRef<Value> position, std::optional<unsigned> laneLoop);

  /// The element of an operand that a member reads at the current point.
  Lanes read(linalg::GenericOp member, OpOperand &operand);
  /// The same for an operand whose map starts from the loops of the stage.
  Lanes read(IndexedTensor operand);
  /// A value of a member's body at the current point: by default its result.
  Lanes compute(linalg::GenericOp member, Value inBody = nullptr);
  /// Makes `value` what later members read, and stores it if it is a result.
  void define(linalg::GenericOp member, Lanes value);
  void define(IndexedTensor result, Lanes value);
  /// Computes a member, and defines it.
  void run(linalg::GenericOp member);
  /// Makes `value` what members read of `tensor`.
  void bind(Value tensor, Lanes value) {
    known[lookThroughStages(tensor)] = value;
  }

  Lanes getBinding(Value tensor) const {
    return known.at(lookThroughStages(tensor));
  }

  /// Runs the body of a scatter, whose loops the current point is in.
  void update(const ScatterNest &nest);

  /// Makes `define` store only where the scalar `condition` holds.
  void guardStores(Value condition) { storeGuard = condition; }
  /// How many elements into its buffer `read` reads.
  Lanes locate(IndexedTensor operand);
  /// The same for a `read` in the producer of `operand`, whose loops are its
  /// axes. Also gives what `condition` is there, unless that is null.
  std::pair<Lanes, Lanes> locate(IndexedTensor operand, tensor::ExtractOp read,
                                 Value condition);

  Value toVector(Lanes lanes);
  /// Applies an `arith` or `math` op to other operands.
  Lanes apply(Operation *op, ArrayRef<Lanes> operands);
  /// Of integers or of floats.
  Lanes add(Lanes lhs, Lanes rhs);

private:
  using Point = SmallVector<Lanes, 6>;
  /// One evaluation of the body of a generic op, or, without one, of a scatter.
  struct Frame {
    linalg::GenericOp op;
    Point point;
    DenseMap<Value, Lanes> values;
    /// The vectors that exchanges have read, with the first read of each.
    SmallVector<std::pair<tensor::ExtractOp, Lanes>, 0> exchanged = {};
  };

  Point getPoint(linalg::GenericOp member);
  Point getIndices(AffineMap map, const Point &point);
  Lanes evaluate(AffineExpr expr, const Point &point);
  Lanes evaluate(Value tensor, const Point &indices);
  Lanes evaluate(Frame &frame, Value scalar);
  Lanes emitRead(Frame &frame, tensor::ExtractOp read, Point indices);
  Lanes emitExchange(Lanes value, int64_t distance);
  Lanes emitBody(linalg::GenericOp op, Point point, Value wanted);
  void emitBlock(Frame &frame, Block &block, Operation *skipped);
  void emitBranch(Frame &frame, Operation *op, Value condition);
  void emitIf(Frame &frame, Operation *op);
  void emitLoop(Frame &frame, scf::ForOp loop);
  void emitAssert(Frame &frame, Operation *op);

  template <typename Op>
  Lanes binary(Lanes lhs, Lanes rhs) {
    return apply(OperationName(Op::getOperationName(), b.getContext()),
                 {lhs, rhs}, getElementTypeOrSelf(lhs.value), nullptr);
  }
  Lanes apply(OperationName name, ArrayRef<Lanes> operands, Type type,
              DictionaryAttr attributes);
  std::optional<Lanes> applyLinear(OperationName name, ArrayRef<Lanes> operands,
                                   Type type);
  bool isAligned(Value index) const;
  bool isSameInStep(Lanes lanes) const {
    return lanes.isUniform() || (lanes.step && lanes.run == numLanes);
  }
  bool decidesWholeStep(Operation *op, ArrayRef<Lanes> operands) const;
  std::optional<Lanes> divideLaneLoop(Lanes dividend, Lanes divisor,
                                      bool wantsRemainder);
  Lanes divide(Lanes dividend, Lanes divisor, bool wantsRemainder);
  Value buildUniform(function_ref<Value()> build);
  Lanes constant(Type type, int64_t value);

  Lanes getOffset(Value tensor, const Point &indices);
  Value loadRuns(Value buffer, VectorType type, Lanes offset);
  Lanes load(Value tensor, const Point &indices);
  void store(Value tensor, const Point &indices, Lanes value);
  void define(Value tensor, Lanes value, function_ref<Point()> getPosition);
  void raiseFlags(linalg::GenericOp member);
  void storeFirstTerm(linalg::GenericOp member);
  Value getMask();

  VectorType getVectorType(Type element) const {
    return VectorType::get({numLanes}, element);
  }
  SmallVector<int64_t> mapLanes(function_ref<int64_t(int64_t)> function) const;
  Value buildPerLane(Type type, function_ref<int64_t(int64_t)> function);

  KernelBuilder &k;
  ImplicitLocOpBuilder &b;
  int64_t numLanes = k.numLanes;
  Value start;
  /// Null if all lanes are active.
  Value mask;
  Value storeGuard;
  /// Inside an `scf.if`, where even a uniform read may be out of range.
  bool isConditional = false;
  /// Unset if uniform values are built in place.
  OpBuilder::InsertPoint outside;
  Point point;
  DenseMap<Value, Lanes> known;
};

} // namespace mlir::qdq

#endif // QDQ_CODEGEN_EMIT_LANEEMITTER_H
