//===- Draft.cpp - Files that arrive whole --------------------------------===//
//
// The folder `.qdq-draft-N` lives no longer than the lock `.qdq-draft-N.lock`
// beside it. So one whose lock is free or missing belongs to a dead process.
//
//===----------------------------------------------------------------------===//

#include "qdq/Runtime/Draft.h"
#include "Posix.h"
#include "qdq/Runtime/Error.h"

#include <random>
#include <set>

#include <sys/stat.h>

using namespace qdqrt;
namespace fs = std::filesystem;

static constexpr std::string_view kDraftPrefix = ".qdq-draft-";
static constexpr char kLockExtension[] = ".lock";

bool DraftFolder::ownsName(const std::string &name) {
  if (name.compare(0, kDraftPrefix.size(), kDraftPrefix) != 0)
    return false;
  size_t end = name.find_first_not_of("0123456789", kDraftPrefix.size());
  return end == std::string::npos || name.substr(end) == kLockExtension;
}

void DraftFolder::removeAbandoned(const fs::path &parent) {
  std::error_code error;
  std::set<fs::path> found;
  for (fs::directory_iterator entry(parent, error), end; entry != end;
       entry.increment(error))
    if (ownsName(entry->path().filename()))
      found.insert(entry->path());
  for (const fs::path &each : found)
    if (each.extension() == kLockExtension)
      FileLock::removeIfAbandoned(each);
    else if (FileLock::removeIfAbandoned(each.string() + kLockExtension))
      fs::remove_all(each, error);
}

DraftFolder::DraftFolder(const fs::path &parent, const std::string &shownPath) {
  removeAbandoned(parent);
  std::random_device source;
  path = parent / kDraftPrefix;
  path += std::to_string(std::uniform_int_distribution<uint64_t>()(source));
  lock = std::make_unique<FileLock>(path.string() + kLockExtension, shownPath);
  if (mkdir(path.c_str(), S_IRWXU) != 0)
    failToWrite(shownPath);
}

DraftFolder::~DraftFolder() {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

static fs::path resolveFile(const std::string &path) {
  std::error_code ignored;
  if (fs::exists(path, ignored) && !fs::is_regular_file(path, ignored))
    fail("cannot write '", path, "': it is not a regular file");
  return resolveTarget(path);
}

Draft::Draft(const std::string &path)
    : shownPath(path), target(resolveFile(path)),
      folder(target.parent_path(), path) {}

void Draft::write(std::string_view contents) const {
  writeNewFile(getPath(), contents, shownPath);
}

void Draft::commit() const try {
  // The file itself comes last, since it refers to the others.
  std::set<fs::path, std::greater<>> files;
  for (const fs::path &file : fs::directory_iterator(folder.getPath())) {
    syncToDisk(file, shownPath);
    files.insert(file);
  }
  for (const fs::path &file : files) {
    fs::path place = target.parent_path() / file.filename();
    copyPermissions(fs::is_regular_file(place) ? place : target, file);
    fs::rename(file, place);
  }
} catch (const fs::filesystem_error &error) {
  failToWrite(shownPath, error.code().value());
}

void qdqrt::replaceFile(const std::string &path, std::string_view contents) {
  Draft draft(path);
  draft.write(contents);
  draft.commit();
}
