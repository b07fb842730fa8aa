//===- Safetensors.cpp - Reading and writing tensor files -----------------===//
//
// A file is the header's length as a little-endian u64, the header in JSON, and
// then the tensors without gaps.
//
//===----------------------------------------------------------------------===//

#include "Json.h"
#include "qdq/Runtime/Tensor.h"

#include <cstring>

using namespace qdqrt;

static constexpr size_t kPrefixSize = sizeof(uint64_t);

static Tensor parseTensor(const std::string &name, const Json &entry,
                          const Bytes &data) {
  TensorType type{parseStoredName(entry.at("dtype").get<std::string>()),
                  readIntegers(entry.at("shape"))};
  auto begin = readInteger<uint64_t>(entry.at("data_offsets").at(0));
  auto end = readInteger<uint64_t>(entry.at("data_offsets").at(1));
  if (begin > end || end > data.size())
    fail("tensor '", name, "' lies beyond the end of the file");
  if (end - begin != type.getByteSize())
    fail("tensor '", name, "' is ", type.str(), ", but has ", end - begin,
         " bytes");
  Bytes bytes = data.slice(begin, end - begin);
  if (reinterpret_cast<uintptr_t>(bytes.data()) % getByteWidth(type.dtype) != 0)
    bytes = Bytes::copy(bytes.view());
  return {std::move(type), std::move(bytes)};
}

TensorMap qdqrt::parseSafetensors(const Bytes &file,
                                  const std::string &path) try {
  uint64_t headerSize = 0;
  if (file.size() < kPrefixSize)
    fail("it has only ", file.size(), " bytes");
  std::memcpy(&headerSize, file.data(), kPrefixSize);
  if (headerSize > file.size() - kPrefixSize)
    fail("it does not start with the length of a header");

  Json header =
      parseJson(file.view().substr(kPrefixSize, headerSize), "its header");
  size_t start = kPrefixSize + headerSize;
  Bytes data = file.slice(start, file.size() - start);
  TensorMap tensors;
  size_t total = 0;
  for (const auto &[name, entry] : header.get_ref<Json::object_t &>()) {
    if (name == "__metadata__")
      continue;
    tensors[name] = parseTensor(name, entry, data);
    total += tensors[name].bytes.size();
    if (total > data.size())
      fail("its tensors overlap");
  }
  return tensors;
} catch (const std::exception &error) {
  fail("'", path, "' is not a valid safetensors file: ", error.what());
}

TensorMap qdqrt::readSafetensors(const std::string &path) {
  return parseSafetensors(readFile(path), path);
}

Bytes qdqrt::serializeSafetensors(const TensorMap &tensors) {
  // Widest first, which aligns every tensor although there are no gaps.
  std::multimap<size_t, const TensorMap::value_type *, std::greater<>> ordered;
  for (const TensorMap::value_type &entry : tensors)
    ordered.emplace(getByteWidth(entry.second.type.dtype), &entry);

  Json header = Json::object();
  size_t dataSize = 0;
  for (const auto &[width, entry] : ordered) {
    const auto &[name, tensor] = *entry;
    header[name] = {
        {"dtype", getStoredName(tensor.type.dtype)},
        {"shape", tensor.type.shape},
        {"data_offsets", {dataSize, dataSize + tensor.bytes.size()}}};
    dataSize += tensor.bytes.size();
  }
  std::string text = header.dump();
  text.append(-text.size() % kPrefixSize, ' ');

  uint64_t headerSize = text.size();
  size_t size = kPrefixSize + headerSize + dataSize;
  Bytes file = size < kLeastBytesInFile ? Bytes::allocate(size)
                                        : Bytes::allocateOnDisk(size);
  std::memcpy(file.data(), &headerSize, kPrefixSize);
  char *next = std::copy(text.begin(), text.end(), file.data() + kPrefixSize);
  for (const auto &[width, entry] : ordered) {
    const Bytes &bytes = entry->second.bytes;
    next = std::copy_n(bytes.data(), bytes.size(), next);
    bytes.evict();
  }
  return file;
}
