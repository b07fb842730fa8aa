//===- Pt2Archive.cpp - The records of a .pt2 -----------------------------===//

#include "Pt2Archive.h"
#include "ZipDirectory.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CRC.h"
#include "llvm/Support/MemoryBuffer.h"

#include <filesystem>

using namespace mlir::qdq;

void mlir::qdq::refuseOlderPt2Layout(llvm::StringRef release) {
  qdqrt::fail("it has the layout of PyTorch ", release.str(),
              ", whose weights are a pickle, which could run code; if you "
              "trust it, save it again with PyTorch 2.11 or later: "
              "torch.export.save(torch.export.load(old), new)");
}

Pt2Archive::Pt2Archive(const std::string &path) {
  // This also refuses a pipe or a device, which may never end.
  std::error_code error;
  uintmax_t size = std::filesystem::file_size(path, error);
  if (size == 0 || error)
    qdqrt::fail("cannot read it: ", error ? error.message() : "it is empty");
  allowance = Allowance(size);

  auto file = llvm::MemoryBuffer::getFile(path, /*IsText=*/false,
                                          /*RequiresNullTerminator=*/false);
  if (!file)
    qdqrt::fail("cannot read it: ", file.getError().message());
  llvm::StringMap<uint32_t> members = readZipChecksums((*file)->getBuffer());
  // LibTorch cannot open these, as their members are in no folder.
  if (members.contains("serialized_exported_program.json"))
    refuseOlderPt2Layout("2.7 or earlier");
  for (const auto &[member, checksum] : members)
    checksums[member.split('/').second] = checksum;
  reader.emplace(path);
}

const qdqrt::Bytes &Pt2Archive::read(const std::string &name) {
  if (auto known = records.find(name); known != records.end())
    return known->second;
  if (!hasRecord(name))
    qdqrt::fail("it has no record '", name, "'");
  size_t size = reader->getRecordSize(name);
  allowance.spend(size, "its record '" + name + "'");
  qdqrt::Bytes bytes = qdqrt::Bytes::allocate(size);
  reader->getRecord(name, bytes);
  // PyTorch writes 0 if it is told to compute no CRCs.
  uint32_t stated = checksums.lookup(name);
  if (stated != 0 &&
      stated != llvm::crc32(llvm::arrayRefFromStringRef(bytes.view())))
    qdqrt::fail("its record '", name, "' is damaged: its checksum differs");
  return records[name] = bytes;
}
