// Programmatic dependent launch in CUDA's own words, and the runtime's
// declarations of the driver beside cuda.h.

#include "../../../lib/Runtime/Driver.h"

#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define SAME(Ours, ours, Theirs, theirs)                                       \
  static_assert(sizeof(qdqrt::Ours) == sizeof(Theirs) &&                       \
                offsetof(qdqrt::Ours, ours) == offsetof(Theirs, theirs))

SAME(KernelNode, sharedBytes, CUDA_KERNEL_NODE_PARAMS_v1, sharedMemBytes);
SAME(KernelNode, parameters, CUDA_KERNEL_NODE_PARAMS_v1, kernelParams);
SAME(LaunchAttribute, value, CUlaunchAttribute, value);
SAME(LaunchConfig, stream, CUlaunchConfig, hStream);
SAME(LaunchConfig, numAttributes, CUlaunchConfig, numAttrs);
SAME(GraphEdge, type, CUgraphEdgeData, type);
static_assert(qdqrt::kOverlappingLaunch.id ==
              CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
static_assert(qdqrt::kOverlappingEdge.fromPort ==
                  CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC &&
              qdqrt::kOverlappingEdge.type ==
                  CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC);
static_assert(CU_STREAM_CAPTURE_MODE_RELAXED == 2);

#define KERNEL extern "C" __global__ void

enum Mistake { None, EarlyRead, EarlyWrite, NonCoherentRead };

KERNEL increment(int *out, const int *in, Mistake mistake) {
  cudaTriggerProgrammaticLaunchCompletion();
  int value = mistake == EarlyRead ? in[threadIdx.x] : 0;
  if (mistake == EarlyWrite)
    out[threadIdx.x] = 0;
  cudaGridDependencySynchronize();
  value += mistake == NonCoherentRead ? __ldg(in + threadIdx.x) : in[threadIdx.x];
  out[threadIdx.x] = value + 1;
}

KERNEL fmaOfHalves(__half2 *x) {
  x[threadIdx.x] =
      __hfma2(x[threadIdx.x], x[threadIdx.x + 32], x[threadIdx.x + 64]);
}

KERNEL fmaOfBfloats(__nv_bfloat162 *x) {
  x[threadIdx.x] =
      __hfma2(x[threadIdx.x], x[threadIdx.x + 32], x[threadIdx.x + 64]);
}
