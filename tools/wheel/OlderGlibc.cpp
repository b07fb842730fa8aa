//===- OlderGlibc.cpp - What LLVM takes from a recent glibc ---------------===//
//
// The wheel's library links this in, and so runs on an older glibc than the one
// that LLVM was built for.
//
//===----------------------------------------------------------------------===//

#include <cstdint>
#include <random>

/// New in glibc 2.36. LLVM names its temporary files by it.
extern "C" uint32_t arc4random() noexcept { return std::random_device()(); }
