# Finds what the build needs, and names all that is missing in one message.

find_package(MLIR QUIET CONFIG PATHS /usr/lib/llvm-22)
if(MLIR_FOUND)
  find_package(LLD QUIET CONFIG HINTS ${MLIR_DIR}/../lld)
  # The rest may be in the same prefix, as it is in a conda environment.
  list(APPEND CMAKE_PREFIX_PATH ${MLIR_INSTALL_PREFIX})
endif()
find_package(nlohmann_json 3.11 QUIET)
find_package(tomlplusplus 3 QUIET)
find_package(yaml-cpp QUIET)
find_path(XXHASH_INCLUDE_DIR xxhash.h)

set(missing)
if(NOT MLIR_FOUND)
  list(APPEND missing "MLIR 22")
elseif(NOT LLVM_VERSION_MAJOR EQUAL 22)
  list(APPEND missing "MLIR 22 (${MLIR_DIR} holds ${LLVM_PACKAGE_VERSION})")
endif()
foreach(package LLD nlohmann_json tomlplusplus yaml-cpp)
  if(NOT ${package}_FOUND)
    list(APPEND missing ${package})
  endif()
endforeach()
if(NOT XXHASH_INCLUDE_DIR)
  list(APPEND missing xxHash)
endif()
if(missing)
  list(JOIN missing ", " missing)
  message(FATAL_ERROR "Building QDQ needs what was not found: ${missing}.
On Debian, or with the repository at https://apt.llvm.org, run
  sudo apt install libmlir-22-dev mlir-22-tools llvm-22-dev liblld-22-dev \\
    libtomlplusplus-dev libxxhash-dev libyaml-cpp-dev libzstd-dev \\
    nlohmann-json3-dev python3-dev zlib1g-dev
For an MLIR elsewhere, set the environment variable MLIR_DIR to the folder that \
holds MLIRConfig.cmake. A built wheel needs none of this.")
endif()

if(QDQ_ENABLE_TORCH)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
endif()

if(QDQ_WHEEL)
  # Wheel.cmake links all of upstream into one library.
  set(QDQ_COMPILER_FOR_TOOLS QDQBundle)
  set(QDQ_COMPILER_FOR_PYTHON QDQBundle)
else()
  set(QDQ_COMPILER_FOR_TOOLS QDQCompiler)
  set(QDQ_COMPILER_FOR_PYTHON QDQCAPICompiler)
  set(QDQ_MLIR_LIBRARIES MLIR LLVM)
  set(QDQ_LLD_LIBRARIES lldELF lldCommon)
endif()
