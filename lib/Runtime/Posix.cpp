//===- Posix.cpp - Open files, and locks on them --------------------------===//

#include "Posix.h"
#include "qdq/Runtime/Error.h"

#include <cstring>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

using namespace qdqrt;
namespace fs = std::filesystem;

OpenFile::OpenFile(const fs::path &path, int flags)
    : descriptor(open(path.c_str(), flags | O_CLOEXEC, 0666)),
      error(descriptor < 0 ? errno : 0) {}

OpenFile &OpenFile::operator=(OpenFile &&other) noexcept {
  std::swap(descriptor, other.descriptor);
  std::swap(error, other.error);
  return *this;
}

OpenFile::~OpenFile() {
  if (*this)
    close(descriptor);
}

OpenFile OpenFile::openToRead(const fs::path &path) {
  // Opening a pipe would wait for its writer.
  return {path, O_RDONLY | O_NONBLOCK};
}

bool OpenFile::isSameAs(const OpenFile &other) const {
  struct stat own{}, others{};
  return fstat(descriptor, &own) == 0 &&
         fstat(other.descriptor, &others) == 0 && own.st_dev == others.st_dev &&
         own.st_ino == others.st_ino;
}

Bytes OpenFile::readOrSpool(const std::string &path) const {
  struct stat status{};
  bool isLarge = *this && fstat(descriptor, &status) == 0 &&
                 static_cast<size_t>(status.st_size) >= kLeastBytesInFile;
  Bytes copy = isLarge ? Bytes::spool(descriptor, status.st_size) : Bytes();
  return copy.data() ? copy : read(path);
}

Bytes OpenFile::read(const std::string &path, size_t maxSize) const {
  struct stat status{};
  if (!*this || fstat(descriptor, &status) != 0)
    fail("cannot read '", path, "': ", std::strerror(*this ? errno : error));
  if (!S_ISREG(status.st_mode))
    fail("cannot read '", path, "': ",
         S_ISDIR(status.st_mode) ? std::strerror(EISDIR)
                                 : "it is not a regular file");
  size_t size = status.st_size;
  if (size > maxSize)
    fail("cannot read '", path, "': it has more than ", maxSize, " bytes");
  Bytes bytes = Bytes::allocate(size);
  for (off_t done = 0; done < status.st_size;) {
    ssize_t count = pread(descriptor, bytes.data() + done, size - done, done);
    if (count == 0)
      fail("cannot read '", path, "': it got shorter meanwhile");
    if (count < 0 && errno != EINTR)
      fail("cannot read '", path, "': ", std::strerror(errno));
    done += std::max<ssize_t>(count, 0);
  }
  return bytes;
}

static OpenFile openLock(const fs::path &path, int flags) {
  // NFS locks only what is open for writing. Another user's file may not be.
  flags |= O_NOFOLLOW | O_NONBLOCK;
  OpenFile file(path, flags | O_RDWR);
  return file.getError() == EACCES ? OpenFile(path, flags) : std::move(file);
}

FileLock::FileLock(fs::path path, const std::string &shownPath)
    : path(std::move(path)), file(openLock(this->path, O_CREAT)) {
  while (true) {
    if (!file)
      failToWrite(shownPath, file.getError());
    if (flock(file.get(), LOCK_EX) != 0 && errno == EINTR)
      continue;
    // Whoever had the lock before has removed its file.
    OpenFile named = openLock(this->path, O_CREAT);
    if (named.isSameAs(file))
      return;
    file = std::move(named);
  }
}

FileLock::~FileLock() {
  unlink(path.c_str());
  // Closing is not enough, since a forked child shares the lock.
  flock(file.get(), LOCK_UN);
}

bool FileLock::removeIfAbandoned(const fs::path &path) {
  OpenFile file = openLock(path, 0);
  if (!file)
    return file.getError() == ENOENT;
  return flock(file.get(), LOCK_EX | LOCK_NB) == 0 &&
         file.isSameAs(openLock(path, 0)) && unlink(path.c_str()) == 0;
}

void qdqrt::failToWrite(const std::string &path, int error) {
  fail("cannot write '", path, "': ", std::strerror(error));
}

fs::path qdqrt::resolveTarget(const std::string &path) {
  constexpr int kMostLinks = 40;
  std::error_code error, ignored;
  fs::path target = fs::absolute(path, error);
  for (int links = 0; !error && links < kMostLinks; ++links) {
    target = fs::weakly_canonical(target, error);
    if (!target.has_filename())
      target = target.parent_path();
    // What is left is a link to something that does not exist yet.
    fs::path linked = fs::read_symlink(target, ignored);
    if (!error && linked.empty())
      return target;
    target = target.parent_path() / linked;
  }
  failToWrite(path, error ? error.value() : ELOOP);
}

void qdqrt::writeNewFile(const fs::path &file, std::string_view contents,
                         const std::string &shownPath) {
  OpenFile created(file, O_WRONLY | O_CREAT | O_EXCL);
  if (!created)
    failToWrite(shownPath, created.getError());
  writeAll(created.get(), contents, shownPath);
}

void qdqrt::syncToDisk(const fs::path &path, const std::string &shownPath) {
  // Not every file system can do this for a folder.
  if (OpenFile file = OpenFile::openToRead(path);
      file && fsync(file.get()) != 0 && errno != EINVAL)
    failToWrite(shownPath);
}

void qdqrt::copyPermissions(const fs::path &from, const fs::path &to) {
  struct stat old{};
  if (stat(from.c_str(), &old) != 0)
    return;
  // The rights of one group must not go to another.
  if (chown(to.c_str(), old.st_uid, old.st_gid) != 0 &&
      chown(to.c_str(), -1, old.st_gid) != 0)
    old.st_mode &= ~S_IRWXG | (old.st_mode & S_IRWXO) << 3;
  chmod(to.c_str(), old.st_mode & ACCESSPERMS);
}
