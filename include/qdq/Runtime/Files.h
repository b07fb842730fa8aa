//===- Files.h - Bytes in memory and on disk --------------------*- C++ -*-===//

#ifndef QDQ_RUNTIME_FILES_H
#define QDQ_RUNTIME_FILES_H

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace qdqrt {

/// From this size on, a model's weights stay in a file.
inline constexpr size_t kLeastBytesInFile = size_t{256} << 20;

/// A run of bytes. Copies share them.
class Bytes {
public:
  Bytes() = default;

  /// Uninitialized, and aligned to a cache line.
  static Bytes allocate(size_t size);
  /// The same, but in an unnamed temporary file if there is room for one. The
  /// system then needs no memory for it.
  static Bytes allocateOnDisk(size_t size);
  /// A read-only copy of a file in such a temporary one, or no bytes if that
  /// fails. A mapping of the file itself would follow whoever overwrites it.
  static Bytes spool(int descriptor, size_t size);
  static Bytes copy(std::string_view text);
  /// Memory that the caller keeps alive.
  static Bytes borrow(void *data, size_t size);
  /// Memory, perhaps a GPU's, that goes to `release` after the last copy.
  static Bytes adopt(void *data, size_t size,
                     std::function<void(void *)> release);

  char *data() const { return start.get(); }
  size_t size() const { return length; }
  std::string_view view() const { return {data(), length}; }
  Bytes slice(size_t offset, size_t size) const;
  /// If they lie in a file, takes them out of the process until they are read.
  void evict() const;

private:
  Bytes(std::shared_ptr<char> start, size_t length)
      : start(std::move(start)), length(length) {}

  std::shared_ptr<char> start;
  size_t length = 0;
  bool isInFile = false;
};

using FileMap = std::map<std::string, Bytes>;

Bytes readFile(const std::string &path, size_t maxSize = SIZE_MAX);

/// Writes everything, or throws; `path` is for the message.
void writeAll(int descriptor, std::string_view contents,
              const std::string &path);

/// Replaces a file in one step, so that a failure leaves the old one whole.
void replaceFile(const std::string &path, std::string_view contents);

} // namespace qdqrt

#endif // QDQ_RUNTIME_FILES_H
