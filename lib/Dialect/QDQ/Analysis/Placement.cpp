//===- Placement.cpp - The device of every tensor -------------------------===//

#include "qdq/Dialect/QDQ/Analysis/Placement.h"

#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Interfaces/LoopLikeInterface.h"

using namespace mlir;
using namespace mlir::qdq;
using Edge = PlacementGraph::Edge;
using EdgeKind = PlacementGraph::EdgeKind;
using Node = PlacementGraph::Node;
using NodeKind = PlacementGraph::NodeKind;

/// Whether a tensor on `device` may follow `edge` to any other device.
static bool goesAnywhere(const Edge &edge, DeviceAttr device) {
  return edge.kind == EdgeKind::Crossing ||
         (edge.kind == EdgeKind::Scalar && device &&
          device.getKind() == DeviceKind::CPU);
}

static unsigned getLoopDepth(Block *block) {
  unsigned depth = 0;
  for (Operation *op = block->getParentOp(); op; op = op->getParentOp())
    depth += isa<LoopLikeOpInterface>(op);
  return depth;
}

static bool isInput(const Node &node) {
  return node.kind == NodeKind::Argument && node.isStorage &&
         !cast<FunctionOpInterface>(node.op).getArgAttr(node.index,
                                                        kWeightAttrName);
}

class PlacementAnalysis::Solver {
public:
  explicit Solver(PlacementAnalysis &analysis)
      : graph(analysis.graph), facts(analysis.facts), order(graph.sortNodes()),
        wishes(graph.nodes.size()) {}

  void solve(Goal goal);

private:
  void spread(bool Fact::*property, function_ref<bool(const Node &)> isSeed);
  void findWishes();
  SmallVector<const Edge *> getVotes(const Node &node) const;
  DeviceAttr choose(unsigned node, ArrayRef<const Edge *> votes) const;
  void decide(unsigned node);
  void sweep();
  bool moveLoopsToTheirBodies();

  const PlacementGraph &graph;
  std::vector<Fact> &facts;
  std::vector<unsigned> order;
  /// The device of the first pinned node that each one leads to.
  std::vector<DeviceAttr> wishes;
  DenseMap<unsigned, DeviceAttr> loopDevices;
  /// The transfers that earlier decisions need, and later ones get for nothing.
  DenseSet<std::pair<Value, DeviceAttr>> transfers;
};

void PlacementAnalysis::Solver::spread(
    bool Fact::*property, function_ref<bool(const Node &)> isSeed) {
  SmallVector<unsigned> worklist;
  for (auto [index, node] : llvm::enumerate(graph.nodes))
    if (isSeed(node))
      worklist.push_back(index);
  while (!worklist.empty()) {
    unsigned node = worklist.pop_back_val();
    if (!std::exchange(facts[node].*property, true))
      for (unsigned edge : graph.nodes[node].users)
        worklist.push_back(graph.edges[edge].to);
  }
}

void PlacementAnalysis::Solver::findWishes() {
  for (unsigned node : llvm::reverse(order))
    for (unsigned index : graph.nodes[node].users) {
      const Edge &edge = graph.edges[index];
      DeviceAttr pin = graph.nodes[edge.to].pin;
      if (!wishes[node] && edge.kind != EdgeKind::Crossing)
        wishes[node] = pin ? pin : wishes[edge.to];
    }
}

/// The inputs that have a say in the device of `node`.
SmallVector<const Edge *>
PlacementAnalysis::Solver::getVotes(const Node &node) const {
  SmallVector<const Edge *> votes, scalars;
  bool awaitsInput = false;
  for (unsigned index : node.inputs) {
    const Edge &edge = graph.edges[index];
    const Fact &source = facts[edge.from];
    if (!source.device)
      awaitsInput |= source.hasStorage;
    else if (edge.kind != EdgeKind::Crossing)
      (goesAnywhere(edge, source.device) ? scalars : votes).push_back(&edge);
  }
  return votes.empty() && !awaitsInput ? scalars : votes;
}

DeviceAttr
PlacementAnalysis::Solver::choose(unsigned node,
                                  ArrayRef<const Edge *> votes) const {
  // How much is saved by not moving: activations first, and most so in loops.
  struct Saving {
    double activations = 0;
    unsigned weights = 0;
  };
  constexpr double kAssumedTripCount = 16;
  llvm::SmallMapVector<DeviceAttr, Saving, 2> savings;
  for (const Edge *vote : votes)
    savings[facts[vote->from].device];
  if (savings.size() == 1)
    return savings.front().first;

  for (auto &[device, saving] : savings) {
    for (const Edge *vote : votes) {
      const Fact &source = facts[vote->from];
      Value value = vote->use->get();
      if (source.device != device && !transfers.contains({value, device}))
        continue;
      if (source.isActivation && vote->kind != EdgeKind::Scalar)
        saving.activations +=
            std::pow(kAssumedTripCount, getLoopDepth(value.getParentBlock()));
      else
        ++saving.weights;
    }
    if (wishes[node] == device)
      saving.activations += 1;
  }
  auto rank = [](const auto &entry) {
    return std::tuple(entry.second.activations, entry.second.weights,
                      entry.first.getKind() == DeviceKind::CUDA);
  };
  return llvm::max_element(savings,
                           [&](const auto &lhs, const auto &rhs) {
                             return rank(lhs) < rank(rhs);
                           })
      ->first;
}

void PlacementAnalysis::Solver::decide(unsigned index) {
  const Node &node = graph.nodes[index];
  SmallVector<const Edge *> votes = getVotes(node);
  Fact &fact = facts[index];
  fact.device = node.pin ? node.pin : loopDevices.lookup(index);
  if (!fact.device && !votes.empty())
    fact.device = choose(index, votes);

  fact.origin = index;
  bool inherits = !node.pin || node.kind == NodeKind::Compute;
  for (const Edge *vote : votes) {
    const Fact &source = facts[vote->from];
    fact.isContested |=
        !node.pin && (source.isContested || source.device != fact.device);
    if (source.device != fact.device)
      transfers.insert({vote->use->get(), fact.device});
    else if (std::exchange(inherits, false))
      fact.origin = source.origin;
  }
}

void PlacementAnalysis::Solver::sweep() {
  transfers.clear();
  for (auto [fact, node] : llvm::zip_equal(facts, graph.nodes)) {
    fact.device = node.pin;
    fact.isContested = false;
  }
  for (unsigned node : order)
    decide(node);

  // On a cycle, a node may get its first placed input after its turn.
  std::vector<unsigned> worklist;
  llvm::copy_if(llvm::reverse(order), std::back_inserter(worklist),
                [&](unsigned node) { return !facts[node].device; });
  while (!worklist.empty()) {
    unsigned node = worklist.back();
    worklist.pop_back();
    if (facts[node].device)
      continue;
    decide(node);
    if (facts[node].device)
      for (unsigned edge : graph.nodes[node].users)
        worklist.push_back(graph.edges[edge].to);
  }
}

/// A value that a loop's body leaves on another device had better start there.
bool PlacementAnalysis::Solver::moveLoopsToTheirBodies() {
  bool moved = false;
  for (const Edge &edge : graph.edges) {
    const Node &node = graph.nodes[edge.to];
    DeviceAttr device = facts[edge.from].device;
    if (node.kind == NodeKind::Carried && isa<LoopLikeOpInterface>(node.op) &&
        edge.use->getOwner() != node.op && device &&
        device != facts[edge.to].device)
      moved |= loopDevices.try_emplace(edge.to, device).second;
  }
  return moved;
}

void PlacementAnalysis::Solver::solve(Goal goal) {
  facts.resize(graph.nodes.size());
  spread(&Fact::hasStorage,
         [](const Node &node) { return node.isStorage || node.pin; });
  spread(&Fact::isActivation, isInput);
  if (goal == Goal::Plan)
    findWishes();
  sweep();
  // Each round serves at least one more level of nesting.
  constexpr int kMaxRounds = 4;
  for (int round = 0;
       goal == Goal::Plan && round < kMaxRounds && moveLoopsToTheirBodies();
       ++round)
    sweep();
}

PlacementAnalysis::PlacementAnalysis(Operation *root, Goal goal) : graph(root) {
  Solver(*this).solve(goal);
}

PlacementAnalysis::Fact PlacementAnalysis::getFact(Value value) const {
  auto node = graph.valueNodes.find(value);
  return node == graph.valueNodes.end() ? Fact() : facts[node->second];
}

DeviceAttr PlacementAnalysis::getDevice(Operation *op) const {
  for (Value result : op->getResults())
    if (isa<TensorType>(result.getType()))
      return getDevice(result);
  auto node = graph.opNodes.find(op);
  return node == graph.opNodes.end() ? nullptr : facts[node->second].device;
}

bool PlacementAnalysis::isFault(const Edge &edge) const {
  DeviceAttr source = facts[edge.from].device, target = facts[edge.to].device;
  return source && target && source != target && !goesAnywhere(edge, source);
}
