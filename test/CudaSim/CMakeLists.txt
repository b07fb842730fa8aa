cmake_minimum_required(VERSION 3.20)
project(QDQCudaSim LANGUAGES CXX)

add_library(QDQCudaSim SHARED
  Access.cpp
  Collectives.cpp
  Driver.cpp
  DriverGraphs.cpp
  DriverKernels.cpp
  DriverMemory.cpp
  Floats.cpp
  Integers.cpp
  Launch.cpp
  Memory.cpp
  Parser.cpp
  Warpgroups.cpp)
set_target_properties(QDQCudaSim PROPERTIES
  CXX_STANDARD 17
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)
# Whole models run on it, so it is optimized in every build type. A contracted
# multiply-add would round differently from the PTX.
target_compile_options(QDQCudaSim PRIVATE
  -O2 -ftree-vectorize -ffp-contract=off -fno-math-errno)

# Not -march=native, which ccache takes for the same on every machine.
include(CheckCXXSourceRuns)
check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"avx2\"); }"
  QDQ_HOST_HAS_AVX2)
if(QDQ_HOST_HAS_AVX2)
  target_compile_options(QDQCudaSim PRIVATE -march=x86-64-v3)
endif()
