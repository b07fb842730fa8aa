//===- Archive.cpp - The records of a PyTorch zip archive -----------------===//

#include "Archive.h"
#include "qdq/Runtime/Error.h"

#include <caffe2/serialize/inline_container.h>
#include <zlib.h>

#include <filesystem>

using namespace mlir::qdq;
using caffe2::serialize::PyTorchStreamReader;
using qdqrt::fail;

Archive::Archive(const std::string &path) : path(path) {
  std::error_code error;
  uintmax_t size = std::filesystem::file_size(path, error);
  if (size == 0 || error)
    fail("cannot read it: ", error ? error.message() : "it is empty");
  allowance = Allowance(size);
  try {
    reader = std::make_unique<PyTorchStreamReader>(path);
  } catch (const c10::Error &refusal) {
    fail("it is damaged, or no archive of PyTorch's: ",
         refusal.what_without_backtrace());
  }
}

Archive::~Archive() = default;

std::vector<std::string> Archive::listRecords() const {
  return reader->getAllRecords();
}

/// The CRC that the zip file states for a record, or 0 for none. LibTorch does
/// not check it, so a flipped bit in a weight would go unseen.
static uint32_t readStatedCrc(const std::string &path, size_t header,
                              size_t dataEnd) {
  constexpr uint32_t kCrcFollowsData = 8;
  constexpr uint32_t kDescriptorSignature = 0x08074B50;
  std::ifstream file(path, std::ios::binary);
  auto readWord = [&](size_t offset) {
    uint32_t word = 0;
    file.seekg(static_cast<std::streamoff>(offset))
        .read(reinterpret_cast<char *>(&word), sizeof word);
    return word;
  };
  if ((readWord(header + 6) & kCrcFollowsData) == 0)
    return readWord(header + 14);
  return readWord(dataEnd) == kDescriptorSignature ? readWord(dataEnd + 4) : 0;
}

const qdqrt::Bytes &Archive::read(const std::string &name) try {
  if (auto known = records.find(name); known != records.end())
    return known->second;
  if (!reader->hasRecord(name))
    fail("it has no record '", name, "'");
  size_t size = reader->getRecordSize(name);
  allowance.spend(size, "its record '" + name + "'");
  qdqrt::Bytes bytes = qdqrt::Bytes::allocate(size);
  reader->getRecord(name, bytes.data(), size);
  uint32_t stated = readStatedCrc(path, reader->getRecordHeaderOffset(name),
                                  reader->getRecordOffset(name) + size);
  if (stated != 0 &&
      stated != crc32_z(0, reinterpret_cast<const Bytef *>(bytes.data()), size))
    fail("its record '", name, "' is damaged: its checksum differs");
  return records[name] = bytes;
} catch (const c10::Error &error) {
  fail("its record '", name, "' is damaged: ", error.what_without_backtrace());
}
