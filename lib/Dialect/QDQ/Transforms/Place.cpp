//===- Place.cpp - Puts every tensor on a device --------------------------===//

#include "Transfers.h"
#include "qdq/Dialect/QDQ/Analysis/Describe.h"
#include "qdq/Dialect/QDQ/Analysis/Placement.h"
#include "qdq/Dialect/QDQ/Transforms/Passes.h"

#include "mlir/IR/AttrTypeSubElements.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "mlir/Transforms/LoopInvariantCodeMotionUtils.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_PLACEPASS
#include "qdq/Dialect/QDQ/Transforms/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;
using Edge = PlacementGraph::Edge;
using Node = PlacementGraph::Node;
using NodeKind = PlacementGraph::NodeKind;

/// A region that governed its ops goes on doing so after they move.
static void retargetAutocast(ModuleOp module, DeviceKind kind) {
  SmallVector<AutocastOp> regions;
  module.walk([&](AutocastOp region) {
    if (region.getDeviceKind() != kind)
      regions.push_back(region);
  });
  if (regions.empty() || kind == DeviceKind::Meta)
    return;
  PlacementAnalysis placement(module);
  for (AutocastOp region : regions) {
    auto isGoverned = [&](Value value) {
      DeviceAttr device = placement.getDevice(value);
      return device && device.getKind() == region.getDeviceKind();
    };
    WalkResult search = region.walk([&](Operation *op) {
      return llvm::any_of(op->getResults(), isGoverned)
                 ? WalkResult::interrupt()
                 : WalkResult::advance();
    });
    if (search.wasInterrupted())
      region.setDeviceKind(kind);
  }
}

static void moveEverything(ModuleOp module, DeviceAttr device) {
  retargetAutocast(module, device.getKind());
  AttrTypeReplacer replacer;
  replacer.addReplacement([&](DeviceAttr) { return device; });
  replacer.recursivelyReplaceElementsIn(module);
}

/// States the device of an argument, a result or a global.
static void pin(const Node &node, DeviceAttr device) {
  auto function = dyn_cast<FunctionOpInterface>(node.op);
  if (node.kind == NodeKind::Argument)
    function.setArgAttr(node.index, kDeviceAttrName, device);
  else if (node.kind == NodeKind::Result)
    function.setResultAttr(node.index, kDeviceAttrName, device);
  else if (node.kind == NodeKind::Global)
    node.op->setDiscardableAttr(kDeviceAttrName, device);
}

/// Pins the inputs, weights and state that have no device beside the nearest
/// tensor that has one, else on `fallback`. Returns whether there were any.
static bool pinStorage(const PlacementAnalysis &placement,
                       DeviceAttr fallback) {
  const PlacementGraph &graph = placement.getGraph();
  std::vector<DeviceAttr> devices;
  std::vector<unsigned> queue;
  for (unsigned node : llvm::seq<unsigned>(graph.nodes.size()))
    if (devices.emplace_back(placement.getFact(node).device))
      queue.push_back(node);

  for (size_t next = 0; next < queue.size(); ++next) {
    unsigned node = queue[next];
    for (unsigned index : llvm::concat<const unsigned>(
             graph.nodes[node].inputs, graph.nodes[node].users)) {
      const Edge &edge = graph.edges[index];
      bool isUser = edge.from == node;
      unsigned neighbor = isUser ? edge.to : edge.from;
      if (devices[neighbor] || !placement.getFact(neighbor).hasStorage ||
          edge.kind == PlacementGraph::EdgeKind::Crossing ||
          (isUser && edge.kind == PlacementGraph::EdgeKind::Scalar &&
           devices[node].getKind() == DeviceKind::CPU))
        continue;
      devices[neighbor] = devices[node];
      queue.push_back(neighbor);
    }
  }

  bool pinned = false;
  for (auto [index, node] : llvm::enumerate(graph.nodes))
    if (node.isStorage && !placement.getFact(index).device) {
      pin(node, devices[index] ? devices[index] : fallback);
      pinned = true;
    }
  return pinned;
}

/// Writes the plan into the IR wherever users and later passes look for it.
static void stateDevices(const PlacementAnalysis &placement) {
  const PlacementGraph &graph = placement.getGraph();
  auto stamp = [&](Operation *op, unsigned node) {
    if (DeviceAttr device = placement.getFact(node).device;
        device && isa_and_present<QDQDialect>(op->getDialect()) &&
        !isa<TransferOp>(op))
      op->setDiscardableAttr(kDeviceAttrName, device);
  };
  for (auto [op, node] : graph.misplacedOps)
    op->removeDiscardableAttr(kDeviceAttrName);
  for (auto [op, node] : graph.accessors)
    stamp(op, node);
  for (auto [index, node] : llvm::enumerate(graph.nodes)) {
    if (node.kind == NodeKind::Compute)
      stamp(node.op, index);
    else if (DeviceAttr device = placement.getFact(index).device)
      pin(node, device);
  }
}

/// Takes what is the same in each iteration out of the loops with a transfer.
static void hoistTransfers(Operation *root,
                           const PlacementAnalysis &placement) {
  // Work on weights alone is safe even if the loop never runs.
  auto mayMove = [&](Operation *op, Region *) {
    return isPure(op) || (isMemoryEffectFree(op) && op->getNumResults() == 1 &&
                          placement.getFact(op->getResult(0)).hasStorage &&
                          !placement.getFact(op->getResult(0)).isActivation);
  };
  root->walk([&](LoopLikeOpInterface loop) {
    if (!loop->walk([](TransferOp) { return WalkResult::interrupt(); })
             .wasInterrupted())
      return;
    moveLoopInvariantCode(
        loop.getLoopRegions(),
        [&](Value value, Region *) {
          return loop.isDefinedOutsideOfLoop(value);
        },
        mayMove, [&](Operation *op, Region *) { loop.moveOutOfLoop(op); });
  });
}

static LogicalResult insertTransfers(const PlacementAnalysis &placement) {
  const PlacementGraph &graph = placement.getGraph();
  Transfers transfers([&](Value value) {
    DeviceAttr device = placement.getDevice(value);
    return device ? device : getDeclaredDevice(value);
  });
  llvm::SetVector<Operation *> outerLoops;
  auto noteLoops = [&](Operation *op) {
    Operation *outermost = nullptr;
    while ((op = op->getParentOfType<LoopLikeOpInterface>()))
      outermost = op;
    if (outermost)
      outerLoops.insert(outermost);
  };
  for (const Edge &edge : graph.edges)
    if (edge.kind == PlacementGraph::EdgeKind::Crossing) {
      noteLoops(edge.use->getOwner());
      transfers.adopt(cast<TransferOp>(edge.use->getOwner()));
    }
  for (const Edge &edge : graph.edges) {
    if (!placement.isFault(edge))
      continue;
    Operation *op = edge.use->getOwner();
    noteLoops(op);
    if (!isa<RankedTensorType>(edge.use->get().getType()))
      return emitError(op->getLoc())
             << "cannot move " << describeOperand(*edge.use) << " of "
             << describeOp(op) << ", since its rank is unknown";
    edge.use->set(transfers.get(
        edge.use->get(), placement.getFact(edge.to).device, op->getLoc()));
  }
  for (Operation *loop : outerLoops)
    hoistTransfers(loop, placement);
  transfers.eraseUnused();
  return success();
}

namespace {
struct PlacePass : qdq::impl::PlacePassBase<PlacePass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    DeviceAttr home = DeviceAttr::fromString(
        &getContext(), device.empty() ? "cpu" : StringRef(device));
    if (!home) {
      emitError(UnknownLoc::get(&getContext()))
          << "unknown device '" << device
          << "'; expected cpu, meta, cuda or cuda:N";
      return signalPassFailure();
    }
    if (!device.empty())
      moveEverything(module, home);

    constexpr auto kPlan = PlacementAnalysis::Goal::Plan;
    std::optional<PlacementAnalysis> placement(std::in_place, module, kPlan);
    if (pinStorage(*placement, home))
      placement.emplace(module, kPlan);
    stateDevices(*placement);
    if (failed(insertTransfers(*placement)))
      signalPassFailure();
  }
};
} // namespace
