//===- Manifest.h - A signature as JSON -------------------------*- C++ -*-===//

#ifndef QDQ_LIB_RUNTIME_MANIFEST_H
#define QDQ_LIB_RUNTIME_MANIFEST_H

#include "Json.h"
#include "qdq/Runtime/Artifact.h"

namespace qdqrt {

/// Covers the manifest, and the ABI between generated code and the runtime.
inline constexpr int kArtifactVersion = 3;

/// Adds `signature` to a manifest.
void writeSignature(const Signature &signature, Json &manifest);
/// Reads it from one of any version up to this release's.
Signature readSignature(const Json &manifest, int version);

} // namespace qdqrt

#endif // QDQ_LIB_RUNTIME_MANIFEST_H
