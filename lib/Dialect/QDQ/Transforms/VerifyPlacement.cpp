//===- VerifyPlacement.cpp - Reports where devices meet -------------------===//

#include "qdq/Dialect/QDQ/Analysis/Describe.h"
#include "qdq/Dialect/QDQ/Analysis/Placement.h"
#include "qdq/Dialect/QDQ/Transforms/Passes.h"

#include "mlir/Interfaces/FunctionInterfaces.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_VERIFYPLACEMENTPASS
#include "qdq/Dialect/QDQ/Transforms/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;
using Edge = PlacementGraph::Edge;
using Node = PlacementGraph::Node;
using NodeKind = PlacementGraph::NodeKind;

/// The name and the place of what a node stands for.
static std::pair<std::string, Location> describe(const Node &node) {
  auto function = dyn_cast<FunctionOpInterface>(node.op);
  switch (node.kind) {
  case NodeKind::Global:
    return {describeGlobal(node.op), node.op->getLoc()};
  case NodeKind::Argument:
    return {describeArgument(node.op, node.index),
            function.isExternal() ? function.getLoc()
                                  : function.getArgument(node.index).getLoc()};
  case NodeKind::Result:
    return {
        ("result #" + Twine(node.index) + " of '" + function.getName() + "'")
            .str(),
        function.getLoc()};
  case NodeKind::Carried:
    return {"the value that " + describeOp(node.op) + " carries",
            node.op->getLoc()};
  case NodeKind::Compute:
    return {"the result of " + describeOp(node.op), node.op->getLoc()};
  }
  llvm_unreachable("unknown kind of node");
}

namespace {
class PlacementReporter {
public:
  explicit PlacementReporter(const PlacementAnalysis &placement)
      : placement(placement), graph(placement.getGraph()) {}

  /// `fault` is the first faulty edge of its op.
  void reportFault(const Edge &fault) const;
  void reportMisplacedOp(Operation *op, unsigned node) const;

private:
  void explain(InFlightDiagnostic &error, const std::string &subject,
               unsigned node) const;

  const PlacementAnalysis &placement;
  const PlacementGraph &graph;
};
} // namespace

/// Adds a note at the pin that put `node`, which is `subject`, on its device.
void PlacementReporter::explain(InFlightDiagnostic &error,
                                const std::string &subject,
                                unsigned node) const {
  const PlacementAnalysis::Fact &fact = placement.getFact(node);
  auto [origin, loc] = describe(graph.nodes[fact.origin]);
  Diagnostic &note = error.attachNote(loc);
  note << subject << " is on " << fact.device.str();
  if (origin != subject)
    note << (fact.origin == node ? ": it is " : ": it comes from ") << origin;
}

static void adviseMending(InFlightDiagnostic &error) {
  error.attachNote()
      << "to mend it, move one of them; or name a device (device= or "
         "--device), "
         "which moves everything there; or let qdq-place insert transfers";
}

void PlacementReporter::reportFault(const Edge &fault) const {
  Operation *op = fault.use->getOwner();
  const Node &target = graph.nodes[fault.to];
  DeviceAttr wanted = placement.getFact(fault.to).device;
  std::string found = placement.getFact(fault.from).device.str();
  InFlightDiagnostic error = emitError(op->getLoc()) << describeOp(op);

  if (target.kind != NodeKind::Compute) {
    std::string name = describe(target).first;
    error << " gives a tensor on " << found << " to " << name
          << ", which is on " << wanted.str();
    explain(error, describeOperand(*fault.use), fault.from);
    explain(error, name, fault.to);
    return adviseMending(error);
  }

  if (placement.getFact(fault.to).origin == fault.to)
    error << " is placed on " << wanted.str() << ", but has a tensor on "
          << found;
  else
    error << " has tensors on " << wanted.str() << " and on " << found;
  for (unsigned index : target.inputs) {
    const Edge &edge = graph.edges[index];
    if (placement.isFault(edge) ||
        placement.getFact(edge.from).device == wanted)
      explain(error, describeOperand(*edge.use), edge.from);
  }
  adviseMending(error);
}

void PlacementReporter::reportMisplacedOp(Operation *op, unsigned node) const {
  std::string name = describe(graph.nodes[node]).first;
  DeviceAttr wanted = placement.getFact(node).device;
  InFlightDiagnostic error =
      emitError(op->getLoc())
      << describeOp(op) << " is placed on "
      << op->getAttrOfType<DeviceAttr>(kDeviceAttrName).str() << ", but "
      << name << " is on " << wanted.str();
  explain(error, name, node);
  adviseMending(error);
}

static bool isOnMeta(const PlacementAnalysis::Fact &fact) {
  return fact.device && fact.device.getKind() == DeviceKind::Meta;
}

static void warnOfMissingValues(TransferOp op) {
  emitWarning(op.getLoc()) << "a tensor on meta has no values to copy to "
                           << op.getTarget().str() << describeModule(op)
                           << "; they have to be supplied when it runs";
}

namespace {
struct VerifyPlacementPass
    : qdq::impl::VerifyPlacementPassBase<VerifyPlacementPass> {
  void runOnOperation() override {
    markAllAnalysesPreserved();
    const auto &placement = getAnalysis<PlacementAnalysis>();
    const PlacementGraph &graph = placement.getGraph();
    PlacementReporter reporter(placement);
    for (auto [op, node] : graph.misplacedOps)
      reporter.reportMisplacedOp(op, node);

    DenseSet<unsigned> reported;
    bool hasFaults = !graph.misplacedOps.empty();
    for (const Edge &edge : graph.edges) {
      if (edge.kind == PlacementGraph::EdgeKind::Crossing &&
          isOnMeta(placement.getFact(edge.from)) &&
          !isOnMeta(placement.getFact(edge.to)))
        warnOfMissingValues(cast<TransferOp>(edge.use->getOwner()));
      if (!placement.isFault(edge))
        continue;
      hasFaults = true;
      NodeKind kind = graph.nodes[edge.to].kind;
      // After a fault the device is a guess, and a result only echoes it.
      if (kind == NodeKind::Result && graph.nodes[edge.to].pin &&
          placement.getFact(edge.from).isContested)
        continue;
      if (kind != NodeKind::Compute || reported.insert(edge.to).second)
        reporter.reportFault(edge);
    }
    if (hasFaults)
      signalPassFailure();
  }
};
} // namespace
