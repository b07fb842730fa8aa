//===- ZipDirectory.h - The checksums of a zip file -------------*- C++ -*-===//

#ifndef QDQ_LIB_IMPORT_ZIPDIRECTORY_H
#define QDQ_LIB_IMPORT_ZIPDIRECTORY_H

#include "llvm/ADT/StringMap.h"

namespace mlir::qdq {

/// The CRC that a zip file's central directory states for each member, by its
/// path. The list ends where the directory is damaged. LibTorch neither checks
/// nor shows these.
llvm::StringMap<uint32_t> readZipChecksums(llvm::StringRef file);

} // namespace mlir::qdq

#endif // QDQ_LIB_IMPORT_ZIPDIRECTORY_H
