cmake_minimum_required(VERSION 3.21)
project(Embedding LANGUAGES C CXX)

find_package(QDQ 0.1 REQUIRED)
find_package(Threads REQUIRED)

add_executable(serve serve.c)
target_link_libraries(serve PRIVATE QDQ::RuntimeC Threads::Threads)

add_executable(build-artifact build-artifact.c)
target_link_libraries(build-artifact PRIVATE QDQ::C)

list(APPEND CMAKE_MODULE_PATH ${LLVM_CMAKE_DIR} ${MLIR_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)
include_directories(SYSTEM ${MLIR_INCLUDE_DIRS} ${PROJECT_BINARY_DIR})
set(LLVM_TARGET_DEFINITIONS Tiny.td)
mlir_tablegen(TinyDialect.h.inc -gen-dialect-decls)
mlir_tablegen(TinyDialect.cpp.inc -gen-dialect-defs)
mlir_tablegen(TinyOps.h.inc -gen-op-decls)
mlir_tablegen(TinyOps.cpp.inc -gen-op-defs)

add_executable(tiny-opt tiny-opt.cpp ${TABLEGEN_OUTPUT})
target_link_libraries(tiny-opt PRIVATE QDQ::Transforms)
