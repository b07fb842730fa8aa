//===- GraphCache.cpp - Launches that repeat, as CUDA graphs --------------===//

#include "GraphCache.h"

#include <algorithm>

using namespace qdqrt;

/// Fewer launches cost the host less than a graph's does.
static constexpr size_t kLeastGraphLaunches = 6;
static constexpr size_t kMostSequences = 16;

namespace {
/// A launch as the driver takes it. It points into the launch.
struct Described : KernelNode {
  explicit Described(const GridLaunch &launch)
      : KernelNode{launch.kernel,
                   {launch.blocks, 1, 1},
                   {launch.threads, 1, 1},
                   launch.sharedBytes,
                   nullptr,
                   nullptr} {
    for (const int64_t &word : launch.words)
      addresses.push_back(const_cast<int64_t *>(&word));
    parameters = addresses.data();
  }
  Described(const Described &) = delete;

  std::vector<void *> addresses;
};
} // namespace

static void launchEach(const Gpu &gpu, Handle stream,
                       const std::vector<GridLaunch> &launches) {
  for (const GridLaunch &launch : launches) {
    Described node(launch);
    if (!launch.overlaps) {
      gpu.call("run the model", &Driver::launch, launch.kernel, launch.blocks,
               1, 1, launch.threads, 1, 1, launch.sharedBytes, stream,
               node.parameters, nullptr);
      continue;
    }
    LaunchAttribute overlap = kOverlappingLaunch;
    LaunchConfig config{{launch.blocks, 1, 1},
                        {launch.threads, 1, 1},
                        launch.sharedBytes,
                        stream,
                        &overlap,
                        1};
    gpu.call("run the model", &Driver::launchWithAttributes, &config,
             launch.kernel, node.parameters, nullptr);
  }
}

/// Of two sequences of the same kernels.
static bool areMostlyEqual(const std::vector<GridLaunch> &one,
                           const std::vector<GridLaunch> &other) {
  size_t numEqual = 0;
  for (size_t number = 0; number < one.size(); ++number)
    numEqual += one[number] == other[number];
  return 2 * numEqual >= one.size();
}

void GraphCache::Sequence::instantiate(const Gpu &gpu) {
  const Driver &driver = Driver::get();
  Handle made = nullptr;
  gpu.call("build a graph", &Driver::createGraph, &made, 0);
  // The nodes, by which the executable is updated, belong to it.
  graph = {made, gpu.getDeleter(driver.destroyGraph)};
  nodes.assign(latest.size(), nullptr);
  for (size_t number = 0; number < latest.size(); ++number) {
    Described node(latest[number]);
    const Handle *former = number > 0 ? &nodes[number - 1] : nullptr;
    bool overlaps = former && latest[number].overlaps,
         follows = former && !overlaps;
    gpu.call("build a graph", &Driver::addKernelNode, &nodes[number], made,
             follows ? former : nullptr, size_t{follows}, &node);
    if (overlaps)
      gpu.call("build a graph", &Driver::addEdges, made, former, &nodes[number],
               &kOverlappingEdge, 1);
  }
  gpu.call("build a graph", &Driver::instantiateGraph, &made, graph.get(), 0);
  executable = {made, gpu.getDeleter(driver.destroyExecutable)};
  recorded = latest;
}

void GraphCache::Sequence::update(const Gpu &gpu) {
  for (size_t number = 0; number < latest.size(); ++number) {
    if (latest[number] == recorded[number])
      continue;
    Described node(latest[number]);
    gpu.call("update a graph", &Driver::updateKernelNode, executable.get(),
             nodes[number], &node);
    recorded[number] = latest[number];
  }
}

void GraphCache::submit(const Gpu &gpu, Handle stream,
                        std::vector<GridLaunch> launches, bool mayUseGraph) {
  if (!mayUseGraph || launches.size() < kLeastGraphLaunches)
    return launchEach(gpu, stream, launches);
  auto known = std::find_if(
      sequences.begin(), sequences.end(), [&](const Sequence &each) {
        return std::equal(launches.begin(), launches.end(), each.latest.begin(),
                          each.latest.end(),
                          [](const GridLaunch &x, const GridLaunch &y) {
                            return x.kernel == y.kernel;
                          });
      });
  bool repeats =
      known != sequences.end() &&
      (areMostlyEqual(launches, known->latest) ||
       (known->executable && areMostlyEqual(launches, known->recorded)));
  if (known == sequences.end())
    known = sequences.emplace(sequences.end());
  sequences.splice(sequences.begin(), sequences, known);
  if (sequences.size() > kMostSequences)
    sequences.pop_back();

  known->latest = std::move(launches);
  if (!repeats)
    return launchEach(gpu, stream, known->latest);
  if (known->executable)
    known->update(gpu);
  else
    known->instantiate(gpu);
  gpu.call("run the model", &Driver::launchGraph, known->executable.get(),
           stream);
}
