//===- Files.cpp - Bytes in memory and on disk ----------------------------===//

#include "qdq/Runtime/Files.h"
#include "qdq/Runtime/Error.h"

#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>
#include <vector>

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

using namespace qdqrt;
namespace fs = std::filesystem;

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
  return {std::shared_ptr<char>(start, data() + offset), size};
}

Bytes qdqrt::readFile(const std::string &path, size_t maxSize) {
  std::error_code error;
  uintmax_t size = fs::file_size(path, error);
  if (error)
    fail("cannot read '", path, "': ", error.message());
  if (size > maxSize)
    fail("cannot read '", path, "': it has more than ", maxSize, " bytes");
  Bytes bytes = Bytes::allocate(size);
  if (!std::ifstream(path, std::ios::binary)
           .read(bytes.data(), static_cast<std::streamsize>(size)))
    fail("cannot read '", path, "': ", std::strerror(errno));
  return bytes;
}

[[noreturn]] static void failToWrite(const std::string &path) {
  fail("cannot write '", path, "': ", std::strerror(errno));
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

static void writeDurably(const fs::path &file, std::string_view contents,
                         const std::string &shownPath) {
  std::unique_ptr<FILE, int (*)(FILE *)> stream(
      std::fopen(file.c_str(), "wbxe"), std::fclose);
  if (!stream)
    failToWrite(shownPath);
  writeAll(fileno(stream.get()), contents, shownPath);
  if (fsync(fileno(stream.get())) != 0)
    failToWrite(shownPath);
}

namespace {
/// A hidden name beside a target. What it names at the end is removed.
struct Draft {
  explicit Draft(const std::string &path) {
    std::error_code error;
    target = fs::weakly_canonical(fs::absolute(path, error), error);
    if (error)
      fail("cannot write '", path, "': ", error.message());
    if (!target.has_filename())
      target = target.parent_path();
    draft = target.parent_path() /
            (".qdq-draft-" + std::to_string(std::random_device()()));
  }
  Draft(const Draft &) = delete;
  Draft &operator=(const Draft &) = delete;
  ~Draft() {
    std::error_code ignored;
    fs::remove_all(draft, ignored);
  }

  fs::path target;
  fs::path draft;
};
} // namespace

void qdqrt::replaceFile(const std::string &path, std::string_view contents) {
  Draft file(path);
  if (fs::exists(file.target) && !fs::is_regular_file(file.target))
    fail("cannot write '", path, "': it is not a regular file");
  writeDurably(file.draft, contents, path);
  if (std::rename(file.draft.c_str(), file.target.c_str()) != 0)
    failToWrite(path);
}

/// Gives each of two folders the other's name.
static bool exchange(const fs::path &fresh, const fs::path &old) {
  if (renameat2(AT_FDCWD, fresh.c_str(), AT_FDCWD, old.c_str(),
                RENAME_EXCHANGE) == 0)
    return true;
  // Network file systems cannot swap; there the old folder steps aside first.
  std::string aside = fresh.string() + "-old";
  if (errno != EINVAL || std::rename(old.c_str(), aside.c_str()) != 0)
    return false;
  bool moved = std::rename(fresh.c_str(), old.c_str()) == 0;
  return std::rename(aside.c_str(), (moved ? fresh : old).c_str()) == 0 &&
         moved;
}

void qdqrt::replaceFolder(const std::string &path, const FileMap &files) try {
  Draft folder(path);
  fs::create_directories(folder.draft);
  for (const auto &[name, contents] : files)
    writeDurably(folder.draft / name, contents.view(), fs::path(path) / name);
  if (!fs::exists(folder.target))
    return fs::rename(folder.draft, folder.target);

  for (const fs::directory_entry &entry : fs::directory_iterator(folder.target))
    if (fs::path name = entry.path().filename(); files.count(name) == 0)
      fs::copy(entry, folder.draft / name,
               fs::copy_options::recursive | fs::copy_options::copy_symlinks);
  if (!exchange(folder.draft, folder.target))
    failToWrite(path);
} catch (const fs::filesystem_error &error) {
  fail("cannot write '", path, "': ", error.code().message());
}
