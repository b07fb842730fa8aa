//===- ZipDirectory.cpp - The checksums of a zip file ---------------------===//

#include "ZipDirectory.h"

#include "llvm/Support/Endian.h"

using llvm::StringRef;

/// The first `size` bytes of `text`, if it has them and starts with
/// `signature`; or else null.
static const char *findZipHeader(StringRef text, StringRef signature,
                                 size_t size) {
  return text.size() >= size && text.starts_with(signature) ? text.data()
                                                            : nullptr;
}

/// The file from its central directory on.
static StringRef findZipDirectory(StringRef file) {
  using namespace llvm::support::endian;
  constexpr size_t kEndSize = 22, kLongestComment = 65535, kLocatorSize = 20;
  constexpr llvm::StringLiteral kEndSignature = "PK\5\6";
  StringRef tail = file.take_back(kEndSize + kLongestComment);
  const char *end = findZipHeader(tail.substr(tail.rfind(kEndSignature)),
                                  kEndSignature, kEndSize);
  if (!end)
    return {};
  // Zip64 has a wider copy of that header, and a locator that points to it.
  StringRef before = file.take_front(end - file.data()).take_back(kLocatorSize);
  if (const char *locator = findZipHeader(before, "PK\6\7", kLocatorSize))
    if (const char *wide =
            findZipHeader(file.substr(read64le(locator + 8)), "PK\6\6", 56))
      return file.substr(read64le(wide + 48));
  return file.substr(read32le(end + 16));
}

llvm::StringMap<uint32_t> mlir::qdq::readZipChecksums(StringRef file) {
  using namespace llvm::support::endian;
  constexpr size_t kEntrySize = 46;
  llvm::StringMap<uint32_t> checksums;
  StringRef rest = findZipDirectory(file);
  while (const char *entry = findZipHeader(rest, "PK\1\2", kEntrySize)) {
    size_t path = read16le(entry + 28), extra = read16le(entry + 30),
           comment = read16le(entry + 32);
    checksums[rest.substr(kEntrySize, path)] = read32le(entry + 16);
    rest = rest.substr(kEntrySize + path + extra + comment);
  }
  return checksums;
}
