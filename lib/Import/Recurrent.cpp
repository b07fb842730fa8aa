//===- Recurrent.cpp - LSTM, GRU and Elman layers as loops ----------------===//

#include "Recurrent.h"
#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Dialect/Aten/Aten.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;
using namespace mlir::qdq;

namespace {
enum class Cell : uint8_t { LSTM, GRU, Tanh, ReLU };

/// Of one direction of one layer. The biases and the projection may be null.
struct CellWeights {
  Value input, hidden, inputBias, hiddenBias, projection;
};

/// The hidden state, and for an LSTM the cell state.
using States = SmallVector<Value, 2>;

using StepFn = function_ref<States(Value input, const States &before)>;

class RecurrentExpander {
public:
  RecurrentExpander(aten::CallOp op, Cell cell)
      : op(op), cell(cell), b(op.getLoc(), op),
        timeAxis(op.getBool("batch_first").value_or(false)) {}

  LogicalResult run();
  /// For `qdq::scan`, whose step was traced with its quantizers.
  LogicalResult runScan();

private:
  Value call(StringRef target, ArrayRef<aten::NamedArgument> arguments,
             ArrayRef<OpFoldResult> sizes);
  Value apply(StringRef target, Value x);
  Value apply(StringRef target, Value x, Value y);
  Value linear(Value x, Value weight, Value bias);
  Value select(Value x, int64_t axis, OpFoldResult index);
  Value getGate(Value gates, int64_t number, int64_t count);
  Value concatenate(ArrayRef<Value> parts, int64_t axis);
  Value pinType(Value x);

  States buildStep(Value fromInput, const States &before,
                   const CellWeights &weights);
  /// Returns the hidden state of each step, and leaves the last `states`.
  Value buildLoop(Value inputs, States &states, bool isReversed, StepFn step);
  void replaceResults(ArrayRef<Value> results);

  aten::CallOp op;
  Cell cell;
  ImplicitLocOpBuilder b;
  int64_t timeAxis;
  Type type;
};
} // namespace

Value RecurrentExpander::call(StringRef target,
                              ArrayRef<aten::NamedArgument> arguments,
                              ArrayRef<OpFoldResult> sizes) {
  Value result = aten::buildCall(b, target, arguments, sizes, type);
  if (Attribute path = op->getDiscardableAttr(kModuleAttrName))
    result.getDefiningOp()->setDiscardableAttr(kModuleAttrName, path);
  return result;
}

Value RecurrentExpander::apply(StringRef target, Value x) {
  return call(target, {{"self", x}}, getSizes(b, x));
}

Value RecurrentExpander::apply(StringRef target, Value x, Value y) {
  return call(target, {{"self", x}, {"other", y}}, getSizes(b, x));
}

Value RecurrentExpander::linear(Value x, Value weight, Value bias) {
  Sizes sizes = getSizes(b, x);
  sizes.back() = getSizes(b, weight).front();
  SmallVector<aten::NamedArgument> arguments = {{"input", x},
                                                {"weight", weight}};
  if (bias)
    arguments.emplace_back("bias", bias);
  return call("linear", arguments, sizes);
}

Value RecurrentExpander::select(Value x, int64_t axis, OpFoldResult index) {
  Sizes sizes = getSizes(b, x);
  sizes.erase(sizes.begin() + axis);
  return call(
      "select.int",
      {{"self", x}, {"dim", b.getI64IntegerAttr(axis)}, {"index", index}},
      sizes);
}

/// One of `count` equal parts of each row.
Value RecurrentExpander::getGate(Value gates, int64_t number, int64_t count) {
  int64_t width = getTensorType(gates).getDimSize(1) / count;
  return call("slice.Tensor",
              {{"self", gates},
               {"dim", b.getI64IntegerAttr(1)},
               {"start", b.getI64IntegerAttr(number * width)},
               {"end", b.getI64IntegerAttr((number + 1) * width)}},
              {getSizes(b, gates).front(), b.getIndexAttr(width)});
}

/// The parts have one static size along `axis`.
Value RecurrentExpander::concatenate(ArrayRef<Value> parts, int64_t axis) {
  if (parts.size() == 1)
    return parts.front();
  Sizes sizes = getSizes(b, parts.front());
  sizes[axis] = b.getIndexAttr(getTensorType(parts.front()).getDimSize(axis) *
                               static_cast<int64_t>(parts.size()));
  return call("cat",
              {{"tensors", llvm::to_vector_of<OpFoldResult, 6>(parts)},
               {"dim", b.getI64IntegerAttr(axis)}},
              sizes);
}

/// Autocast may change the type of what a step computes, but not of what the
/// loop carries.
Value RecurrentExpander::pinType(Value x) {
  return call("_to_copy", {{"self", x}, {"dtype", TypeAttr::get(type)}},
              getSizes(b, x));
}

States RecurrentExpander::buildStep(Value fromInput, const States &before,
                                    const CellWeights &weights) {
  auto add = [&](Value x, Value y) { return apply("add.Tensor", x, y); };
  auto multiply = [&](Value x, Value y) { return apply("mul.Tensor", x, y); };
  Value fromHidden = linear(before[0], weights.hidden, weights.hiddenBias);
  if (cell == Cell::Tanh || cell == Cell::ReLU)
    return {apply(cell == Cell::Tanh ? "tanh" : "relu",
                  add(fromHidden, fromInput))};

  auto activate = [&](StringRef function, int64_t gate) {
    int64_t count = cell == Cell::LSTM ? 4 : 3;
    Value ofHidden = getGate(fromHidden, gate, count);
    return apply(function, add(ofHidden, getGate(fromInput, gate, count)));
  };
  if (cell == Cell::GRU) {
    Value reset = activate("sigmoid", 0), update = activate("sigmoid", 1);
    Value recalled = multiply(reset, getGate(fromHidden, 2, 3));
    Value fresh = apply("tanh", add(recalled, getGate(fromInput, 2, 3)));
    return {
        add(multiply(apply("sub.Tensor", before[0], fresh), update), fresh)};
  }
  Value input = activate("sigmoid", 0), forget = activate("sigmoid", 1);
  Value fresh = activate("tanh", 2), output = activate("sigmoid", 3);
  Value kept = multiply(forget, before[1]);
  Value memory = add(kept, multiply(input, fresh));
  Value hidden = multiply(output, apply("tanh", memory));
  return {weights.projection ? linear(hidden, weights.projection, nullptr)
                             : hidden,
          memory};
}

Value RecurrentExpander::buildLoop(Value inputs, States &states,
                                   bool isReversed, StepFn step) {
  Sizes sizes = getSizes(b, inputs);
  sizes.back() = getSizes(b, states[0]).back();
  SmallVector<Value> inits =
      llvm::map_to_vector(states, [&](Value state) { return pinType(state); });
  inits.push_back(buildEmpty(b, sizes, type));
  Value length = buildIndex(b, sizes[timeAxis]);
  Value zero = buildIndex(b, 0), one = buildIndex(b, 1);
  auto loop =
      scf::ForOp::create(b, zero, length, one, inits,
                         [](OpBuilder &, Location, Value, ValueRange) {});

  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  Value time = loop.getInductionVar();
  if (isReversed)
    time =
        arith::SubIOp::create(b, arith::SubIOp::create(b, length, one), time);
  ValueRange carried = loop.getRegionIterArgs();
  SmallVector<Value> next = llvm::map_to_vector(
      step(select(inputs, timeAxis, time), States(carried.drop_back())),
      [&](Value state) { return pinType(state); });
  Sizes offsets(3, b.getIndexAttr(0)), strides(3, b.getIndexAttr(1));
  offsets[timeAxis] = time;
  sizes[timeAxis] = b.getIndexAttr(1);
  next.push_back(tensor::InsertSliceOp::create(b, next[0], carried.back(),
                                               offsets, sizes, strides));
  scf::YieldOp::create(b, next);
  states.assign(loop.result_begin(), std::prev(loop.result_end()));
  return loop.getResults().back();
}

/// The items of a list, if all are tensors whose rank is within these bounds.
static SmallVector<Value> getTensors(aten::CallOp op, StringRef name,
                                     int64_t leastRank, int64_t mostRank) {
  SmallVector<Value> tensors;
  for (OpFoldResult item : op.getList(name)) {
    auto value = dyn_cast_if_present<Value>(item);
    auto type = value ? dyn_cast<RankedTensorType>(value.getType()) : nullptr;
    if (!type || type.getRank() < leastRank || type.getRank() > mostRank)
      return {};
    tensors.push_back(value);
  }
  return tensors;
}

LogicalResult RecurrentExpander::run() {
  SmallVector<Value> inputs = getTensors(op, "input", 3, 3);
  SmallVector<Value> initial = getTensors(op, "hx", 3, 3);
  SmallVector<Value> parameters = getTensors(op, "params", 1, 2);
  bool hasBiases = op.getBool("has_biases").value_or(false);
  size_t numDirections = 1 + op.getBool("bidirectional").value_or(false);
  size_t numCells = op.getInt("num_layers").value_or(0) * numDirections;
  size_t numPlain = hasBiases ? 4 : 2;
  size_t perCell = numCells > 0 ? parameters.size() / numCells : 0;
  auto hasStaticWidth = [](Value x) {
    return ShapedType::isStatic(getTensorType(x).getShape().back());
  };
  auto isStatic = [](Value x) { return getTensorType(x).hasStaticShape(); };
  if (inputs.size() != 1 || initial.size() != (cell == Cell::LSTM ? 2 : 1) ||
      op.getNumResults() != initial.size() + 1 ||
      perCell * numCells != parameters.size() || perCell < numPlain ||
      perCell > numPlain + (cell == Cell::LSTM) ||
      !llvm::all_of(parameters, isStatic) ||
      !llvm::all_of(initial, hasStaticWidth))
    return emitError(op.getLoc())
           << "the recurrent layer" << describeModule(op)
           << " needs the inputs of PyTorch's, with weights of static shapes";
  type = getElementTypeOrSelf(inputs[0]);

  Value x = inputs[0];
  SmallVector<SmallVector<Value>, 2> finals(initial.size());
  SmallVector<Value> directions;
  for (size_t number : llvm::seq(numCells)) {
    ArrayRef<Value> own = ArrayRef(parameters).slice(number * perCell, perCell);
    CellWeights weights{own[0], own[1], hasBiases ? own[2] : nullptr,
                        hasBiases ? own[3] : nullptr,
                        perCell > numPlain ? own.back() : nullptr};
    States states;
    for (Value all : initial)
      states.push_back(select(all, 0, b.getI64IntegerAttr(number)));
    // This matmul takes all steps at once.
    Value fromInputs = linear(x, weights.input, weights.inputBias);
    directions.push_back(buildLoop(fromInputs, states,
                                   /*isReversed=*/!directions.empty(),
                                   [&](Value input, const States &before) {
                                     return buildStep(input, before, weights);
                                   }));
    for (auto [list, state] : llvm::zip_equal(finals, states)) {
      Sizes sizes = getSizes(b, state);
      sizes.insert(sizes.begin(), b.getIndexAttr(1));
      list.push_back(call("unsqueeze",
                          {{"self", state}, {"dim", b.getI64IntegerAttr(0)}},
                          sizes));
    }
    if (directions.size() == numDirections)
      x = concatenate(std::exchange(directions, {}), 2);
  }

  SmallVector<Value> results = {x};
  for (ArrayRef<Value> list : finals)
    results.push_back(concatenate(list, 0));
  replaceResults(results);
  return success();
}

void RecurrentExpander::replaceResults(ArrayRef<Value> results) {
  for (auto [old, result] : llvm::zip_equal(op.getResults(), results))
    old.replaceAllUsesWith(
        b.createOrFold<tensor::CastOp>(old.getType(), result));
  op.erase();
}

static bool isStepInput(Value value) {
  auto op = value.getDefiningOp<aten::CallOp>();
  return op && op.getTarget() == "qdq::step_input" && op.getTensor("x");
}

LogicalResult RecurrentExpander::runScan() {
  SmallVector<Value> inputs = getTensors(op, "inputs", 3, 3);
  SmallVector<Value> before = getTensors(op, "before", 2, 2),
                     after = getTensors(op, "after", 2, 2);
  timeAxis = op.getInt("axis").value_or(-1);
  if (inputs.size() != 1 || after.empty() || timeAxis < 0 || timeAxis > 1 ||
      before.size() != after.size() + 1 ||
      op.getNumResults() != before.size() || !llvm::all_of(before, isStepInput))
    return emitError(op.getLoc()) << "the loop" << describeModule(op)
                                  << " has arguments that QDQ does not know";
  type = getElementTypeOrSelf(before[1]);
  // What depends on the step's inputs moves into the loop. The rest, such as a
  // weight's quantizer, stays before it.
  DenseSet<Value> varying(before.begin(), before.end());
  SmallVector<Operation *> step;
  for (Operation &each : *op->getBlock())
    if (&each != op && each.isBeforeInBlock(op) &&
        llvm::any_of(each.getOperands(),
                     [&](Value x) { return varying.contains(x); })) {
      step.push_back(&each);
      varying.insert_range(each.getResults());
    }
  auto getMarked = [](Value x) -> Value {
    return x.getDefiningOp<aten::CallOp>().getTensor("x");
  };
  States states =
      llvm::map_to_vector<2>(ArrayRef(before).drop_front(), getMarked);
  SmallVector<Value> results = {
      buildLoop(inputs[0], states, op.getBool("is_reversed").value_or(false),
                [&](Value input, const States &carried) {
                  IRMapping copies;
                  copies.map(before[0], input);
                  copies.map(ArrayRef(before).drop_front(), carried);
                  for (Operation *each : step)
                    b.clone(*each, copies);
                  return llvm::map_to_vector<2>(after, [&](Value x) {
                    return copies.lookupOrDefault(x);
                  });
                })};
  llvm::append_range(results, states);
  replaceResults(results);
  for (Operation *each : llvm::reverse(step))
    if (each->use_empty())
      each->erase();
  for (Value marker : before) {
    marker.replaceAllUsesWith(getMarked(marker));
    marker.getDefiningOp()->erase();
  }
  return success();
}

/// `qdq::recurrent` is the form in which Python traces these, since PyTorch's
/// own operators fix the length.
static std::optional<Cell> findCell(aten::CallOp op) {
  StringRef name = op.getTarget();
  if (auto stated = dyn_cast_if_present<StringAttr>(
          dyn_cast_if_present<Attribute>(op.getArgument("cell")));
      stated && name == "qdq::recurrent")
    name = stated;
  else if (!name.consume_back(".input"))
    return std::nullopt;
  // With dropout it is random, and stays PyTorch's.
  if (op.getBool("train").value_or(false) &&
      op.getFloat("dropout").value_or(0) > 0)
    return std::nullopt;
  return StringSwitch<std::optional<Cell>>(name)
      .Case("lstm", Cell::LSTM)
      .Case("gru", Cell::GRU)
      .Case("rnn_tanh", Cell::Tanh)
      .Case("rnn_relu", Cell::ReLU)
      .Default(std::nullopt);
}

LogicalResult qdq::expandRecurrentLayers(ModuleOp module) {
  WalkResult walk = module.walk([](aten::CallOp op) -> WalkResult {
    std::optional<Cell> cell = findCell(op);
    return cell ? RecurrentExpander(op, *cell).run() : success();
  });
  return failure(walk.wasInterrupted());
}

LogicalResult qdq::expandScans(ModuleOp module) {
  SmallVector<aten::CallOp> scans;
  module.walk([&](aten::CallOp op) {
    if (op.getTarget() == "qdq::scan")
      scans.push_back(op);
  });
  return success(llvm::all_of(scans, [](aten::CallOp op) {
    return succeeded(RecurrentExpander(op, Cell::Tanh).runScan());
  }));
}
