//===- PlacementGraph.h - What has to share a device ------------*- C++ -*-===//

#ifndef QDQ_DIALECT_QDQ_ANALYSIS_PLACEMENTGRAPH_H
#define QDQ_DIALECT_QDQ_ANALYSIS_PLACEMENTGRAPH_H

#include "qdq/Dialect/QDQ/IR/QDQ.h"

namespace mlir::qdq {

/// The places of a module that have one device each, and the tensors that flow
/// between them. Calls, loops and state make it cyclic.
struct PlacementGraph {
  explicit PlacementGraph(Operation *root);

  enum class NodeKind : uint8_t {
    /// An op that computes, with its results.
    Compute,
    /// A global, with the ops that read and write it.
    Global,
    /// An argument or a result of a function, for all of its calls.
    Argument,
    Result,
    /// The values through which control flow hands on one tensor.
    Carried,
  };

  struct Node {
    NodeKind kind;
    /// The op, the global, the function or the op with the control flow.
    Operation *op;
    /// Of an argument or a result.
    unsigned index = 0;
    /// The device that the IR states, or null.
    DeviceAttr pin;
    /// Its tensor exists before the module runs, or comes from outside.
    bool isStorage = false;
    SmallVector<unsigned, 2> inputs;
    SmallVector<unsigned, 2> users;
  };

  enum class EdgeKind : uint8_t {
    /// Both ends have to be on one device.
    Strict,
    /// The same, but as in PyTorch, a 0-d tensor may also be on the CPU.
    Scalar,
    /// The operand of a transfer.
    Crossing,
  };

  struct Edge {
    EdgeKind kind;
    OpOperand *use;
    unsigned from;
    unsigned to;
  };

  /// The nodes, each after its inputs as far as cycles allow.
  std::vector<unsigned> sortNodes() const;

  std::vector<Node> nodes;
  std::vector<Edge> edges;
  DenseMap<Value, unsigned> valueNodes;
  /// For globals, and for ops that have regions or no tensor result.
  DenseMap<Operation *, unsigned> opNodes;
  /// The ops that read and write globals.
  std::vector<std::pair<Operation *, unsigned>> accessors;
  /// Ops that state another device than their node has.
  SmallVector<std::pair<Operation *, unsigned>> misplacedOps;
};

} // namespace mlir::qdq

#endif // QDQ_DIALECT_QDQ_ANALYSIS_PLACEMENTGRAPH_H
