//===- GraphCache.h - Launches that repeat, as CUDA graphs ------*- C++ -*-===//

#ifndef QDQ_LIB_RUNTIME_GRAPHCACHE_H
#define QDQ_LIB_RUNTIME_GRAPHCACHE_H

#include "Gpu.h"

#include <list>

namespace qdqrt {

struct GridLaunch {
  bool operator==(const GridLaunch &other) const {
    return kernel == other.kernel && blocks == other.blocks &&
           words == other.words;
  }

  Handle kernel;
  unsigned blocks, threads, sharedBytes;
  /// With the kernel ahead of it.
  bool overlaps;
  /// The kernel's parameters.
  std::vector<int64_t> words;
};

/// Starts sequences of kernels on one GPU. One that it has seen before goes as
/// a graph, in which only the launches that differ are updated: mostly those
/// that read an input or write an output.
class GraphCache {
public:
  /// `mayUseGraph` is false for a stream that is being captured.
  void submit(const Gpu &gpu, Handle stream, std::vector<GridLaunch> launches,
              bool mayUseGraph);

private:
  struct Sequence {
    void instantiate(const Gpu &gpu);
    void update(const Gpu &gpu);

    /// What was submitted last, and what the graph holds.
    std::vector<GridLaunch> latest, recorded;
    std::shared_ptr<void> graph, executable;
    std::vector<Handle> nodes;
  };

  /// The most recently used comes first.
  std::list<Sequence> sequences;
};

} // namespace qdqrt

#endif // QDQ_LIB_RUNTIME_GRAPHCACHE_H
