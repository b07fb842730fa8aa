//===- PlacementGraph.cpp - What has to share a device --------------------===//

#include "qdq/Dialect/QDQ/Analysis/PlacementGraph.h"
#include "qdq/Dialect/QDQ/Analysis/Globals.h"
#include "qdq/Interfaces/Roles.h"

#include "mlir/Interfaces/CallInterfaces.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/EquivalenceClasses.h"

#include <queue>

using namespace mlir;
using namespace mlir::qdq;
using NodeKind = PlacementGraph::NodeKind;
using EdgeKind = PlacementGraph::EdgeKind;

static bool isTensor(Value value) { return isa<TensorType>(value.getType()); }

static DeviceAttr getPin(Operation *op) {
  if (auto transfer = dyn_cast<TransferOp>(op))
    return transfer.getTarget();
  if (auto pin = op->getDiscardableAttr(kDeviceAttrName))
    return dyn_cast<DeviceAttr>(pin);
  auto role = dyn_cast<PlacementRole>(op);
  return role ? role.getStatedDevice() : nullptr;
}

/// Where the operands of `op` and of its terminators go. Nothing unless that
/// accounts for all of its tensors.
static std::optional<RegionBranchSuccessorMapping> getFlow(Operation *op) {
  auto branch = dyn_cast<RegionBranchOpInterface>(op);
  if (!branch)
    return std::nullopt;
  RegionBranchSuccessorMapping flow;
  branch.getSuccessorOperandInputMapping(flow);
  DenseSet<Value> reached;
  for (const auto &targets : flow.values())
    reached.insert_range(targets);
  for (OpOperand &operand : op->getOpOperands())
    if (isTensor(operand.get()) && !flow.contains(&operand))
      return std::nullopt;
  for (Value result : op->getResults())
    if (isTensor(result) && !reached.contains(result))
      return std::nullopt;
  return flow;
}

namespace {
class GraphBuilder {
public:
  explicit GraphBuilder(PlacementGraph &graph) : graph(graph) {}
  void build(Operation *root);

private:
  /// The nodes of a function's arguments, and then those of its results.
  struct Signature {
    unsigned firstArgument;
    unsigned firstResult;
  };

  unsigned addNode(NodeKind kind, Operation *op, DeviceAttr pin = nullptr);
  void addEdge(OpOperand &use, unsigned to, EdgeKind kind = EdgeKind::Strict);
  void connect(unsigned edge, unsigned from);
  void assign(ValueRange values, unsigned node);
  void checkPin(Operation *op, unsigned node);
  unsigned getGlobalNode(Operation *global);
  Signature getSignature(FunctionOpInterface function);

  void visit(Operation *op);
  bool visitCall(Operation *op);
  bool visitControlFlow(Operation *op);
  void visitCompute(Operation *op);
  void carry(Operation *op, const RegionBranchSuccessorMapping &flow);

  PlacementGraph &graph;
  SymbolTableCollection symbols;
  DenseMap<Operation *, Signature> signatures;
  /// The operands that control flow hands on, with their nodes.
  DenseMap<OpOperand *, unsigned> forwarded;
  /// Those whose source comes later in the IR.
  SmallVector<unsigned> openEdges;
};
} // namespace

unsigned GraphBuilder::addNode(NodeKind kind, Operation *op, DeviceAttr pin) {
  graph.nodes.push_back({kind, op, 0, pin, false, {}, {}});
  return graph.nodes.size() - 1;
}

void GraphBuilder::addEdge(OpOperand &use, unsigned to, EdgeKind kind) {
  if (!isTensor(use.get()))
    return;
  graph.nodes[to].inputs.push_back(graph.edges.size());
  graph.edges.push_back({kind, &use, /*from=*/0, to});
  if (auto source = graph.valueNodes.find(use.get());
      source != graph.valueNodes.end())
    connect(graph.edges.size() - 1, source->second);
  else
    openEdges.push_back(graph.edges.size() - 1);
}

void GraphBuilder::connect(unsigned edge, unsigned from) {
  graph.edges[edge].from = from;
  graph.nodes[from].users.push_back(edge);
}

void GraphBuilder::assign(ValueRange values, unsigned node) {
  for (Value value : llvm::make_filter_range(values, isTensor))
    graph.valueNodes.try_emplace(value, node);
}

void GraphBuilder::checkPin(Operation *op, unsigned node) {
  DeviceAttr pin = getPin(op), &shared = graph.nodes[node].pin;
  if (!shared)
    shared = pin;
  else if (pin && pin != shared)
    graph.misplacedOps.emplace_back(op, node);
}

unsigned GraphBuilder::getGlobalNode(Operation *global) {
  auto [entry, isNew] = graph.opNodes.try_emplace(global);
  if (isNew) {
    entry->second = addNode(NodeKind::Global, global, getPin(global));
    graph.nodes.back().isStorage = true;
  }
  return entry->second;
}

GraphBuilder::Signature
GraphBuilder::getSignature(FunctionOpInterface function) {
  auto [entry, isNew] = signatures.try_emplace(function);
  if (!isNew)
    return entry->second;
  entry->second.firstArgument = graph.nodes.size();
  for (auto [index, type] : llvm::enumerate(function.getArgumentTypes())) {
    addNode(NodeKind::Argument, function,
            function.getArgAttrOfType<DeviceAttr>(index, kDeviceAttrName));
    graph.nodes.back().index = index;
    graph.nodes.back().isStorage = isa<TensorType>(type);
  }
  entry->second.firstResult = graph.nodes.size();
  for (unsigned index : llvm::seq(function.getNumResults())) {
    addNode(NodeKind::Result, function,
            function.getResultAttrOfType<DeviceAttr>(index, kDeviceAttrName));
    graph.nodes.back().index = index;
  }
  return entry->second;
}

bool GraphBuilder::visitCall(Operation *op) {
  auto call = dyn_cast<CallOpInterface>(op);
  auto callee = dyn_cast_if_present<FunctionOpInterface>(
      call ? call.resolveCallableInTable(&symbols) : nullptr);
  if (!callee)
    return false;
  // A declaration that names no device runs wherever its operands are.
  auto stop = [](DeviceAttr) { return WalkResult::interrupt(); };
  if (callee.isExternal() &&
      !callee->getAttrDictionary().walk(stop).wasInterrupted())
    return false;

  Signature signature = getSignature(callee);
  for (auto [index, use] : llvm::enumerate(call.getArgOperandsMutable())) {
    addEdge(use, signature.firstArgument + index);
    graph.nodes[signature.firstArgument + index].isStorage = false;
  }
  for (OpResult result : llvm::make_filter_range(op->getResults(), isTensor)) {
    unsigned node = signature.firstResult + result.getResultNumber();
    assign(result, node);
    checkPin(op, node);
    graph.nodes[node].isStorage = callee.isExternal();
  }
  return true;
}

void GraphBuilder::carry(Operation *op,
                         const RegionBranchSuccessorMapping &flow) {
  llvm::EquivalenceClasses<Value> classes;
  for (const auto &targets : flow.values())
    for (Value target : targets)
      classes.unionSets(targets.front(), target);

  // In the order of the IR, which that of `flow` is not.
  SmallVector<Value> values = op->getResults();
  for (Region &region : op->getRegions())
    for (Block &block : region)
      llvm::append_range(values, block.getArguments());
  for (Value value : llvm::make_filter_range(values, isTensor)) {
    if (!classes.contains(value) || graph.valueNodes.contains(value))
      continue;
    unsigned node = addNode(NodeKind::Carried, op, getPin(op));
    for (Value member : classes.members(value))
      assign(member, node);
  }
  for (const auto &[use, targets] : flow)
    if (!targets.empty() && isTensor(targets.front()))
      forwarded[use] = graph.valueNodes.lookup(targets.front());
}

bool GraphBuilder::visitControlFlow(Operation *op) {
  std::optional<RegionBranchSuccessorMapping> flow = getFlow(op);
  if (flow)
    carry(op, *flow);
  if (auto branch = dyn_cast<BranchOpInterface>(op))
    for (OpOperand &use : op->getOpOperands())
      if (auto target =
              branch.getSuccessorBlockArgument(use.getOperandNumber());
          target && isTensor(*target)) {
        if (!graph.valueNodes.contains(*target))
          assign(*target, addNode(NodeKind::Carried, op));
        forwarded[&use] = graph.valueNodes.lookup(*target);
      }

  bool forwards = flow.has_value();
  if (forwards || op->hasTrait<OpTrait::IsTerminator>())
    for (OpOperand &use : op->getOpOperands())
      if (auto target = forwarded.find(&use); target != forwarded.end()) {
        addEdge(use, target->second);
        forwards = true;
      }
  return forwards;
}

void GraphBuilder::visitCompute(Operation *op) {
  // What reads or yields tensors inside an op that computes is part of it.
  bool makesTensors = llvm::any_of(op->getResults(), isTensor);
  auto owner = makesTensors ? graph.opNodes.end()
                            : graph.opNodes.find(op->getParentOp());
  unsigned node = 0;
  if (owner != graph.opNodes.end())
    node = owner->second;
  else if (makesTensors || llvm::any_of(op->getOperands(), isTensor))
    node = addNode(NodeKind::Compute, op, getPin(op));
  else
    return;

  if (!makesTensors || op->getNumRegions() > 0)
    graph.opNodes[op] = node;
  assign(op->getResults(), node);
  for (Region &region : op->getRegions())
    if (!region.empty())
      assign(region.getArguments(), node);
  auto role = dyn_cast<PlacementRole>(op);
  for (OpOperand &use : op->getOpOperands()) {
    auto type = dyn_cast<RankedTensorType>(use.get().getType());
    if (isa<TransferOp>(op))
      addEdge(use, node, EdgeKind::Crossing);
    else if (!role || role.readsElements(use))
      addEdge(use, node,
              type && type.getRank() == 0 ? EdgeKind::Scalar
                                          : EdgeKind::Strict);
  }
}

void GraphBuilder::visit(Operation *op) {
  if (auto function = dyn_cast<FunctionOpInterface>(op)) {
    if (function.isExternal())
      return;
    unsigned first = getSignature(function).firstArgument;
    for (BlockArgument argument : function.getArguments())
      assign(argument, first + argument.getArgNumber());
  } else if (isGlobal(op)) {
    getGlobalNode(op);
  } else if (Operation *global = findAccessedGlobal(op, symbols)) {
    unsigned node = getGlobalNode(global);
    if (op->getNumResults() == 0)
      graph.opNodes[op] = node;
    graph.accessors.emplace_back(op, node);
    checkPin(op, node);
    assign(op->getResults(), node);
    for (OpOperand &use : op->getOpOperands())
      addEdge(use, node);
  } else if (op->hasTrait<OpTrait::ReturnLike>() &&
             isa<FunctionOpInterface>(op->getParentOp())) {
    unsigned first =
        getSignature(cast<FunctionOpInterface>(op->getParentOp())).firstResult;
    for (OpOperand &use : op->getOpOperands())
      addEdge(use, first + use.getOperandNumber());
  } else if (!visitCall(op) && !visitControlFlow(op)) {
    visitCompute(op);
  }
}

void GraphBuilder::build(Operation *root) {
  root->walk<WalkOrder::PreOrder>([&](Operation *op) { visit(op); });
  for (unsigned edge : openEdges) {
    OpOperand *use = graph.edges[edge].use;
    // Such as the argument of a block that nothing branches to.
    auto [source, isNew] = graph.valueNodes.try_emplace(use->get());
    if (isNew)
      source->second = addNode(NodeKind::Carried, use->getOwner());
    connect(edge, source->second);
  }
}

PlacementGraph::PlacementGraph(Operation *root) {
  GraphBuilder(*this).build(root);
}

std::vector<unsigned> PlacementGraph::sortNodes() const {
  std::vector<unsigned> order, numPending;
  llvm::BitVector isOrdered(nodes.size());
  auto append = [&](unsigned node) {
    if (!isOrdered[node])
      order.push_back(node);
    isOrdered.set(node);
  };
  for (auto [index, node] : llvm::enumerate(nodes)) {
    numPending.push_back(node.inputs.size());
    if (node.inputs.empty())
      append(index);
  }

  // A cycle is entered at the first node where something from outside joins it.
  std::priority_queue<unsigned, std::vector<unsigned>, std::greater<>> entries;
  unsigned firstUnordered = 0;
  for (size_t next = 0; next < nodes.size(); ++next) {
    for (; next == order.size() && !entries.empty(); entries.pop())
      append(entries.top());
    while (next == order.size())
      append(firstUnordered++);
    for (unsigned edge : nodes[order[next]].users) {
      unsigned user = edges[edge].to;
      if (--numPending[user] == 0)
        append(user);
      else if (nodes[user].kind != NodeKind::Compute)
        entries.push(user);
    }
  }
  return order;
}
