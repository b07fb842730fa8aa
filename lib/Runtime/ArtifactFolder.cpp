//===- ArtifactFolder.cpp - Saving and loading an artifact ----------------===//
//
// The folder is the user's, so it cannot be swapped for a new one, and its
// files cannot all change at once. A save therefore takes effect by one rename,
// of a complete set of files to the subfolder `.qdq-new`, and then moves them
// up one by one. A load looks there first. So it needs no lock, and finds the
// new artifact whole even if the save was killed halfway.
//
//===----------------------------------------------------------------------===//

#include "Posix.h"
#include "qdq/Runtime/Artifact.h"
#include "qdq/Runtime/Draft.h"
#include "qdq/Runtime/Error.h"
#include "qdq/Runtime/JsonLimits.h"

#include <optional>

using namespace qdqrt;
namespace fs = std::filesystem;

static constexpr char kArrivals[] = ".qdq-new";
/// Saves take turns from their rename on.
static constexpr char kSaveLock[] = ".qdq-lock";

using FileNames = std::set<std::string>;

static OpenFile openNewest(const fs::path &root, const std::string &name) {
  OpenFile file = OpenFile::openToRead(root / kArrivals / name);
  return file ? std::move(file) : OpenFile::openToRead(root / name);
}

Artifact Artifact::read(const std::string &folder) {
  fs::path root(folder);
  std::error_code ignored;
  if (!fs::exists(root, ignored))
    fail("cannot load '", folder, "': it does not exist");
  while (true) {
    OpenFile manifest = openNewest(root, kManifestFile);
    if (manifest.getError() == ENOENT || manifest.getError() == ENOTDIR)
      fail("cannot load '", folder, "': it is not a QDQ artifact, which is a ",
           "folder with a ", kManifestFile);
    auto isReplaced = [&] {
      OpenFile now = openNewest(root, kManifestFile);
      return manifest && now && !now.isSameAs(manifest);
    };
    try {
      FileMap files;
      files[kManifestFile] =
          manifest.read(root / kManifestFile, kHeaderLimits.numBytes);
      // Opening all first leaves a save little time to come between.
      std::map<std::string, OpenFile> opened;
      for (const std::string &name : listFiles(files[kManifestFile], folder))
        opened.emplace(name, openNewest(root, name));
      for (const auto &[name, file] : opened)
        files[name] = file.readOrSpool(root / name);
      return parse(std::move(files), folder);
    } catch (const Error &) {
      if (!isReplaced())
        throw;
    }
  }
}

/// The files of the manifest in `folder`, unless that is missing or damaged.
static std::optional<FileNames> findListedFiles(const fs::path &folder) try {
  FileNames names = Artifact::listFiles(
      readFile(folder / kManifestFile, kHeaderLimits.numBytes), folder);
  names.insert(kManifestFile);
  return names;
} catch (const Error &) {
  return std::nullopt;
}

/// Does the rest of a save that has taken effect. No step changes what a load
/// finds.
static void moveArrivalsUp(const fs::path &root, const std::string &shownPath) {
  fs::path arrivals = root / kArrivals;
  if (!fs::exists(arrivals))
    return;
  // The old manifest goes last, since only it knows which files to remove.
  if (std::optional<FileNames> kept = findListedFiles(arrivals))
    for (const std::string &name : findListedFiles(root).value_or(FileNames()))
      if (kept->count(name) == 0)
        fs::remove(root / name);
  FileNames names;
  for (const fs::path &file : fs::directory_iterator(arrivals))
    names.insert(file.filename());
  bool hasManifest = names.erase(kManifestFile) != 0;
  for (const std::string &name : names)
    fs::rename(arrivals / name, root / name);
  if (hasManifest)
    fs::rename(arrivals / kManifestFile, root / kManifestFile);
  fs::remove(arrivals);
  syncToDisk(root, shownPath);
}

static bool isArtifactOrEmpty(const fs::path &root) {
  if (!fs::is_directory(root))
    return false;
  bool isEmpty = true;
  for (const fs::path &entry : fs::directory_iterator(root)) {
    std::string name = entry.filename();
    isEmpty &= name == kSaveLock || DraftFolder::ownsName(name);
  }
  return isEmpty ||
         (openNewest(root, kManifestFile) &&
          (openNewest(root, kWeightsFile) || openNewest(root, kBytecodeFile)));
}

/// Refuses to put `files` in the place of anything that is the user's.
static void checkPlaces(const fs::path &root, const FileMap &files,
                        const std::string &shownPath) {
  std::optional<FileNames> listed = findListedFiles(root);
  for (const auto &[name, contents] : files) {
    // Earlier releases left behind the code of the artifact that they replaced.
    bool isOwn = !listed || listed->count(name) != 0 ||
                 fs::path(name).extension() == ".ptx";
    if (fs::is_directory(root / name) || (!isOwn && fs::exists(root / name)))
      fail("cannot write '", shownPath, "': its '", name,
           "' is no part of the old artifact, and would be lost");
  }
}

/// Returns a new folder in `draft` that holds `files`.
static fs::path writeFiles(const DraftFolder &draft, const FileMap &files,
                           const fs::path &shownPath) {
  fs::path folder = draft.getPath() / "files";
  fs::create_directory(folder);
  for (const auto &[name, contents] : files) {
    writeNewFile(folder / name, contents.view(), shownPath / name);
    syncToDisk(folder / name, shownPath / name);
  }
  syncToDisk(folder, shownPath);
  return folder;
}

/// Returns false if another has made `root` meanwhile.
static bool createFolder(const fs::path &root, const FileMap &files,
                         const std::string &shownPath) {
  fs::create_directories(root.parent_path());
  DraftFolder draft(root.parent_path(), shownPath);
  fs::path written = writeFiles(draft, files, shownPath);
  if (fs::exists(root))
    return false;
  std::error_code error;
  fs::rename(written, root, error);
  if (error && !fs::exists(root))
    failToWrite(shownPath, error.value());
  syncToDisk(root.parent_path(), shownPath);
  return !error;
}

void Artifact::write(const std::string &folder) const try {
  fs::path root = resolveTarget(folder);
  if (!fs::exists(root) && createFolder(root, files, folder))
    return;
  if (!isArtifactOrEmpty(root))
    fail("cannot write '", folder,
         "': it exists, and is not a QDQ artifact or an empty folder");
  // A first save leaves its draft there.
  DraftFolder::removeAbandoned(root.parent_path());
  DraftFolder draft(root, folder);
  fs::path written = writeFiles(draft, files, folder);

  FileLock lock(root / kSaveLock, folder);
  moveArrivalsUp(root, folder);
  checkPlaces(root, files, folder);
  for (const auto &[name, contents] : files)
    copyPermissions(root / (fs::exists(root / name) ? name : kWeightsFile),
                    written / name);
  copyPermissions(root, written);
  fs::rename(written, root / kArrivals);
  syncToDisk(root, folder);
  moveArrivalsUp(root, folder);
} catch (const fs::filesystem_error &error) {
  failToWrite(folder, error.code().value());
}
