cmake_minimum_required(VERSION 3.20)
project(QDQGpuKit LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Unoptimized, since the GPU sets the pace in every benchmark.
file(GLOB sources source/lib/*/*.cpp)
add_library(QDQRuntime SHARED ${sources})
set_target_properties(QDQRuntime PROPERTIES UNITY_BUILD ON)
target_compile_options(QDQRuntime PRIVATE -w)
target_include_directories(QDQRuntime PRIVATE source/include)
target_link_libraries(QDQRuntime PRIVATE -l:libgomp.so.1 ${CMAKE_DL_LIBS})

add_subdirectory(source/CudaSim EXCLUDE_FROM_ALL)
