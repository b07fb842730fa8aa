//===- InstructionSet.h - The CPUs that have their own code -----*- C++ -*-===//

#ifndef QDQ_RUNTIME_INSTRUCTIONSET_H
#define QDQ_RUNTIME_INSTRUCTIONSET_H

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace qdqrt {

/// Each includes the one before.
enum class InstructionSet : uint8_t { Generic, AVX2, AVX512VNNI };

inline constexpr InstructionSet kInstructionSets[] = {
    InstructionSet::Generic, InstructionSet::AVX2, InstructionSet::AVX512VNNI};

const char *getName(InstructionSet isa);
/// Accepts any letter case.
std::optional<InstructionSet> parseInstructionSet(std::string_view name);
/// The file in an artifact that holds the code for `isa`.
std::string getLibraryName(InstructionSet isa);

/// The best that this CPU has, capped by `QDQ_CPU`.
InstructionSet chooseInstructionSet();

} // namespace qdqrt

#endif // QDQ_RUNTIME_INSTRUCTIONSET_H
