//===- Posix.h - Open files, and locks on them ------------------*- C++ -*-===//

#ifndef QDQ_LIB_RUNTIME_POSIX_H
#define QDQ_LIB_RUNTIME_POSIX_H

#include "qdq/Runtime/Files.h"

#include <filesystem>
#include <utility>

namespace qdqrt {

/// Keeps its contents when another file takes its name.
class OpenFile {
public:
  /// If that fails, it is false, and `getError` has the `errno`.
  OpenFile(const std::filesystem::path &path, int flags);
  OpenFile(OpenFile &&other) noexcept
      : descriptor(std::exchange(other.descriptor, -1)), error(other.error) {}
  OpenFile &operator=(OpenFile &&other) noexcept;
  ~OpenFile();

  static OpenFile openToRead(const std::filesystem::path &path);

  explicit operator bool() const { return descriptor >= 0; }
  int get() const { return descriptor; }
  int getError() const { return error; }
  bool isSameAs(const OpenFile &other) const;
  /// All of a regular file; `path` is for messages.
  Bytes read(const std::string &path, size_t maxSize = SIZE_MAX) const;
  /// The same, but from `kLeastBytesInFile` on into a temporary file.
  Bytes readOrSpool(const std::string &path) const;

private:
  int descriptor, error;
};

/// A lock between threads and processes. Its file exists only while it is held,
/// or after its holder was killed. Where files cannot be locked, all hold it.
class FileLock {
public:
  /// Waits for the lock; `shownPath` is for messages.
  FileLock(std::filesystem::path path, const std::string &shownPath);
  FileLock(const FileLock &) = delete;
  FileLock &operator=(const FileLock &) = delete;
  ~FileLock();

  /// Removes the file if its holder is dead. Returns whether it is gone.
  static bool removeIfAbandoned(const std::filesystem::path &path);

private:
  std::filesystem::path path;
  OpenFile file;
};

[[noreturn]] void failToWrite(const std::string &path, int error = errno);

/// The absolute path that `path` leads to, through any links.
std::filesystem::path resolveTarget(const std::string &path);

void writeNewFile(const std::filesystem::path &file, std::string_view contents,
                  const std::string &shownPath);

/// Waits until a file, or the names in a folder, would outlast a power cut.
void syncToDisk(const std::filesystem::path &path,
                const std::string &shownPath);

/// Gives `to` the mode and, if it may, the owners of `from`, if that exists.
void copyPermissions(const std::filesystem::path &from,
                     const std::filesystem::path &to);

} // namespace qdqrt

#endif // QDQ_LIB_RUNTIME_POSIX_H
