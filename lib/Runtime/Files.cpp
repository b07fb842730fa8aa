//===- Files.cpp - Bytes in memory and on disk ----------------------------===//

#include "qdq/Runtime/Files.h"
#include "Posix.h"
#include "qdq/Runtime/Error.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

using namespace qdqrt;

static constexpr size_t kHugePage = size_t{2} << 20;

/// Kernels stream through large buffers, which huge pages make cheaper. What
/// `malloc` reuses has small pages already.
static Bytes mapHugePages(size_t size) {
  size_t mapped = size + kHugePage;
  void *start = mapped < size ? MAP_FAILED
                              : mmap(nullptr, mapped, PROT_READ | PROT_WRITE,
                                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED)
    fail("out of memory: cannot allocate ", size, " bytes");
  char *data = static_cast<char *>(start) +
               -reinterpret_cast<uintptr_t>(start) % kHugePage;
  madvise(data, size / kHugePage * kHugePage, MADV_HUGEPAGE);
  return Bytes::adopt(data, size, [=](void *) { munmap(start, mapped); });
}

Bytes Bytes::allocate(size_t size) {
  constexpr size_t kCacheLine = 64;
  if (size >= kHugePage)
    return mapHugePages(size);
  void *data = nullptr;
  if (posix_memalign(&data, kCacheLine, std::max<size_t>(size, 1)) != 0)
    fail("out of memory: cannot allocate ", size, " bytes");
  return {std::shared_ptr<char>(static_cast<char *>(data), std::free), size};
}

static Bytes mapFile(int descriptor, size_t size, int protection) {
  void *start = mmap(nullptr, size, protection, MAP_SHARED, descriptor, 0);
  return start == MAP_FAILED
             ? Bytes()
             : Bytes::adopt(start, size, [=](void *) { munmap(start, size); });
}

static OpenFile createTemporaryFile() {
  std::error_code ignored;
  return {std::filesystem::temp_directory_path(ignored),
          O_TMPFILE | O_RDWR | O_EXCL};
}

Bytes Bytes::allocateOnDisk(size_t size) {
  OpenFile file = createTemporaryFile();
  // A write to a hole on a full disk would end the process.
  Bytes bytes;
  if (file && posix_fallocate(file.get(), 0, static_cast<off_t>(size)) == 0)
    bytes = mapFile(file.get(), size, PROT_READ | PROT_WRITE);
  bytes.isInFile = true;
  return bytes.data() ? bytes : allocate(size);
}

Bytes Bytes::spool(int descriptor, size_t size) {
  OpenFile file = createTemporaryFile();
  for (off_t done = 0; static_cast<size_t>(done) < size;)
    if (sendfile(file.get(), descriptor, &done, size - done) <= 0)
      return {};
  Bytes bytes = mapFile(file.get(), size, PROT_READ);
  bytes.isInFile = true;
  return bytes;
}

void Bytes::evict() const {
  // A mapping covers whole pages, so this stays within it.
  size_t offset = reinterpret_cast<uintptr_t>(data()) % getpagesize();
  if (isInFile)
    madvise(data() - offset, offset + length, MADV_DONTNEED);
}

Bytes Bytes::copy(std::string_view text) {
  Bytes bytes = allocate(text.size());
  text.copy(bytes.data(), text.size());
  return bytes;
}

Bytes Bytes::borrow(void *data, size_t size) {
  return {
      std::shared_ptr<char>(std::shared_ptr<char>(), static_cast<char *>(data)),
      size};
}

Bytes Bytes::adopt(void *data, size_t size,
                   std::function<void(void *)> release) {
  return {std::shared_ptr<char>(static_cast<char *>(data), std::move(release)),
          size};
}

Bytes Bytes::slice(size_t offset, size_t size) const {
  Bytes part(std::shared_ptr<char>(start, data() + offset), size);
  part.isInFile = isInFile;
  return part;
}

Bytes qdqrt::readFile(const std::string &path, size_t maxSize) {
  return OpenFile::openToRead(path).read(path, maxSize);
}

void qdqrt::writeAll(int descriptor, std::string_view contents,
                     const std::string &path) {
  while (!contents.empty()) {
    ssize_t written = write(descriptor, contents.data(), contents.size());
    if (written < 0 && errno != EINTR)
      failToWrite(path);
    contents.remove_prefix(std::max<ssize_t>(written, 0));
  }
}
