//===- DriverGraphs.cpp - The driver's captures and graphs ----------------===//

#include "Driver.h"

using namespace cudasim;

// NOLINTBEGIN(readability-identifier-naming): the driver's names.
#pragma GCC visibility push(default)
extern "C" {

Status cuStreamBeginCapture_v2(Handle handle, int mode) {
  return call([&] {
    if (handle < 3)
      fail(CaptureUnsupported, "a default stream cannot be captured");
    Stream &stream = driver.streams.get(handle);
    if (stream.getCapture())
      fail(IllegalState, "the stream is being captured already");
    stream.graph = std::make_shared<Graph>();
    stream.graph->mode = mode;
    stream.graph->origin = handle;
    stream.graph->thread = &currentContext;
  });
}

Status cuStreamEndCapture(Handle stream, Handle *result) {
  return call([&] {
    *result = 0;
    Graph *capture = getStream(stream).getCapture();
    if (!capture || capture->origin != stream)
      fail(IllegalState, "no capture began on the stream");
    std::shared_ptr<Graph> graph = std::move(driver.streams.get(stream).graph);
    bool isValid = graph->state == Graph::Capturing;
    graph->state = Graph::Ended;
    if (!isValid)
      fail(CaptureInvalidated, "an earlier error ended the stream capture");
    *result = driver.graphs.add(graph);
  });
}

Status cuThreadExchangeStreamCaptureMode(int *mode) {
  std::swap(*mode, threadCaptureMode);
  return Success;
}

Status cuGraphCreate(Handle *graph, unsigned flags) {
  return call([&] {
    *graph = driver.graphs.add(std::make_shared<Graph>());
    driver.graphs.get(*graph)->state = Graph::Ended;
  });
}

Status cuGraphAddKernelNode(Handle *node, Handle handle,
                            const Handle *dependencies, size_t count,
                            const KernelNode *kernel) {
  return call([&] {
    Graph &graph = *driver.graphs.get(handle);
    size_t position = graph.nodes.size();
    bool followsLast =
        std::any_of(dependencies, dependencies + count, [&](Handle each) {
          const Node &earlier = driver.nodes.get(each);
          return earlier.graph == handle && earlier.position + 1 == position;
        });
    Launch launch = prepareLaunch(*kernel, getDevice());
    if (position > 0 && !followsLast)
      graph.loose.insert(position);
    graph.nodes.push_back(toWork(kernel->function, launch));
    *node = driver.nodes.add({handle, position, kernel->function, launch});
  });
}

/// `edges` is CUgraphEdgeData: the two ports, the type, and five zeros.
Status cuGraphAddDependencies_v2(Handle handle, const Handle *from,
                                 const Handle *to,
                                 const std::array<uint8_t, 8> *edges,
                                 size_t count) {
  constexpr std::array<uint8_t, 8> kPlain = {}, kProgrammatic = {1, 0, 1};
  return call([&] {
    Graph &graph = *driver.graphs.get(handle);
    for (size_t number = 0; number < count; ++number) {
      Node &first = driver.nodes.get(from[number]),
           &second = driver.nodes.get(to[number]);
      second.launch.overlaps = edges && edges[number] != kPlain;
      if (first.graph != handle || second.graph != handle ||
          first.position + 1 != second.position ||
          (second.launch.overlaps && edges[number] != kProgrammatic))
        fail(NotSupported, "such an edge is not simulated");
      graph.nodes[second.position] = toWork(second.function, second.launch);
      graph.loose.erase(second.position);
    }
  });
}

/// Nodes run in the order in which they were added, so they have to be a chain.
Status cuGraphInstantiateWithFlags(Handle *executable, Handle handle,
                                   unsigned long long flags) {
  return call([&] {
    const std::shared_ptr<Graph> &graph = driver.graphs.get(handle);
    if (!graph->loose.empty())
      fail(NotSupported, "nodes that may run side by side are not simulated");
    *executable = driver.executables.add({handle, graph, graph->nodes});
  });
}

/// The node's graph has to be alive, and does not change.
Status cuGraphExecKernelNodeSetParams(Handle executable, Handle handle,
                                      const KernelNode *kernel) {
  return call([&] {
    Executable &target = driver.executables.get(executable);
    const Node &node = driver.nodes.get(handle);
    driver.graphs.get(node.graph);
    if (node.graph != target.source || node.position >= target.nodes.size())
      fail(InvalidValue, "the node was not in the graph at its instantiation");
    Launch launch = prepareLaunch(*kernel, getDevice());
    launch.overlaps = node.launch.overlaps;
    target.nodes[node.position] = toWork(kernel->function, launch);
    log(R"("update": )" + std::to_string(node.position));
  });
}

Status cuGraphLaunch(Handle executable, Handle stream) {
  return call([&] {
    const std::vector<Work> &nodes = driver.executables.get(executable).nodes;
    log(R"("graph": )" + std::to_string(nodes.size()));
    for (const Work &node : nodes)
      submit(getStream(stream), node);
  });
}

Status cuGraphDestroy(Handle graph) {
  return call([&] { driver.graphs.remove(graph); });
}

Status cuGraphExecDestroy(Handle executable) {
  return call([&] { driver.executables.remove(executable); });
}

} // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
