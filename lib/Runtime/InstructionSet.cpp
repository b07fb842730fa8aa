//===- InstructionSet.cpp - The CPUs that have their own code -------------===//

#include "qdq/Runtime/InstructionSet.h"
#include "qdq/Runtime/Error.h"

#include <algorithm>
#include <cstdlib>

#include <strings.h>

using namespace qdqrt;

const char *qdqrt::getName(InstructionSet isa) {
  constexpr const char *kNames[] = {"generic", "avx2", "avx512vnni"};
  return kNames[static_cast<size_t>(isa)];
}

std::optional<InstructionSet>
qdqrt::parseInstructionSet(std::string_view name) {
  for (InstructionSet isa : kInstructionSets)
    if (strcasecmp(getName(isa), std::string(name).c_str()) == 0)
      return isa;
  return std::nullopt;
}

std::string qdqrt::getLibraryName(InstructionSet isa) {
  return std::string("cpu-") + getName(isa) + ".so";
}

/// The features are those that the compiler enables for each set.
static InstructionSet detectInstructionSet() {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2"))
    return InstructionSet::Generic;
  if (!__builtin_cpu_supports("avx512vnni") ||
      !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq") ||
      !__builtin_cpu_supports("avx512vl"))
    return InstructionSet::AVX2;
  return InstructionSet::AVX512VNNI;
}

InstructionSet qdqrt::chooseInstructionSet() {
  const char *name = std::getenv("QDQ_CPU");
  if (!name || !*name)
    return detectInstructionSet();
  std::optional<InstructionSet> cap = parseInstructionSet(name);
  if (!cap)
    fail("QDQ_CPU is '", name, "', but must be generic, avx2 or avx512vnni");
  return std::min(*cap, detectInstructionSet());
}
