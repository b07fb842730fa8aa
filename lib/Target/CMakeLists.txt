# Plain data, which the runtime links too.
add_library(QDQTarget STATIC
  Cpus.cpp
  DetectCpu.cpp
  GpuTiles.cpp
  Gpus.cpp)
qdq_unify(QDQTarget)
