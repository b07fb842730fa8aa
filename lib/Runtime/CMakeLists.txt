# The runtime includes and links nothing of LLVM or LibTorch.
add_library(QDQRuntime STATIC
  Artifact.cpp
  ArtifactFolder.cpp
  BatchParts.cpp
  Call.cpp
  CpuQuota.cpp
  Draft.cpp
  Driver.cpp
  Files.cpp
  Fork.cpp
  Generation.cpp
  GenerationGpu.cpp
  Gpu.cpp
  GpuQueue.cpp
  GraphCache.cpp
  JsonLimits.cpp
  Library.cpp
  Manifest.cpp
  Memory.cpp
  Model.cpp
  Posix.cpp
  Safetensors.cpp
  Sampling.cpp
  State.cpp
  Tasks.cpp
  Team.cpp
  Tensor.cpp)
target_include_directories(QDQRuntime SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(QDQRuntime PUBLIC QDQTarget PRIVATE
  $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> -l:libgomp.so.1 ${CMAKE_DL_LIBS})
qdq_unify(QDQRuntime)
