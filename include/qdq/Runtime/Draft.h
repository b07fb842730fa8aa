//===- Draft.h - Files that arrive whole ------------------------*- C++ -*-===//

#ifndef QDQ_RUNTIME_DRAFT_H
#define QDQ_RUNTIME_DRAFT_H

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace qdqrt {

class FileLock;

/// A private, hidden folder in which files are written before they take their
/// places. It is removed at the end, or if the process is killed, by the next
/// draft in the same place.
class DraftFolder {
public:
  /// `shownPath` is for messages.
  DraftFolder(const std::filesystem::path &parent,
              const std::string &shownPath);
  DraftFolder(const DraftFolder &) = delete;
  DraftFolder &operator=(const DraftFolder &) = delete;
  ~DraftFolder();

  const std::filesystem::path &getPath() const { return path; }

  /// Removes the drafts of dead processes.
  static void removeAbandoned(const std::filesystem::path &parent);
  /// Whether a draft makes an entry of this name in its parent.
  static bool ownsName(const std::string &name);

private:
  std::filesystem::path path;
  /// Tells others that the writer is alive.
  std::unique_ptr<FileLock> lock;
};

/// The next contents of a file. Until `commit`, the old ones stay whole.
class Draft {
public:
  explicit Draft(const std::string &path);

  /// Where to write. Files beside it with longer names arrive with it.
  std::string getPath() const { return folder.getPath() / target.filename(); }
  void write(std::string_view contents) const;
  /// Replaces the file in one step, and keeps its permissions.
  void commit() const;

private:
  std::string shownPath;
  std::filesystem::path target;
  DraftFolder folder;
};

} // namespace qdqrt

#endif // QDQ_RUNTIME_DRAFT_H
