//===- Placement.h - The device of every tensor -----------------*- C++ -*-===//

#ifndef QDQ_DIALECT_QDQ_ANALYSIS_PLACEMENT_H
#define QDQ_DIALECT_QDQ_ANALYSIS_PLACEMENT_H

#include "qdq/Dialect/QDQ/Analysis/PlacementGraph.h"

namespace mlir::qdq {

/// Carries the devices that the IR states forward, through calls, control flow
/// and globals. Where two meet, it goes on with the one to which it is cheapest
/// to move the operands. It takes linear time.
///
/// A function has one placement for all of its calls. A constant has no device,
/// nor has what is computed from constants alone: it is made where it is
/// needed.
class PlacementAnalysis {
public:
  enum class Goal : uint8_t {
    /// Blame the first op at which devices meet.
    Diagnose,
    /// Also weigh where results are needed, and keep transfers out of loops.
    Plan,
  };

  /// What is known of one node of the graph.
  struct Fact {
    DeviceAttr device;
    /// The node whose pin gave the device.
    unsigned origin = 0;
    /// It depends on more than constants.
    bool hasStorage = false;
    /// It depends on an input that is no weight.
    bool isActivation = false;
    /// Devices met here or on the way here.
    bool isContested = false;
  };

  explicit PlacementAnalysis(Operation *root, Goal goal = Goal::Diagnose);

  /// Null where nothing is placed.
  DeviceAttr getDevice(Value value) const { return getFact(value).device; }
  DeviceAttr getDevice(Operation *op) const;

  Fact getFact(Value value) const;
  const Fact &getFact(unsigned node) const { return facts[node]; }
  const PlacementGraph &getGraph() const { return graph; }

  /// Whether the tensor of `edge` is not on the device that needs it.
  bool isFault(const PlacementGraph::Edge &edge) const;

private:
  class Solver;

  PlacementGraph graph;
  std::vector<Fact> facts;
};

} // namespace mlir::qdq

#endif // QDQ_DIALECT_QDQ_ANALYSIS_PLACEMENT_H
