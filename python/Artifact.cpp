//===- Artifact.cpp - Artifacts and other files, for Python ---------------===//

#include "Native.h"
#include "qdq-c/Draft.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

static Artifact readFolder(const nb::bytes &folder) {
  QdqArtifact *artifact = nullptr;
  const char *path = folder.c_str();
  check(withoutGIL([&] { return qdqArtifactRead(path, &artifact); }));
  return Artifact(artifact);
}

static Artifact create(const std::map<std::string, nb::bytes> &contents) {
  std::vector<QdqFile> files;
  files.reserve(contents.size());
  for (const auto &[name, bytes] : contents)
    files.push_back({name.c_str(), bytes.c_str(), bytes.size()});
  QdqArtifact *artifact = nullptr;
  check(qdqArtifactCreate(files.data(), files.size(), &artifact));
  return Artifact(artifact);
}

static void writeFolder(const Artifact &artifact, const nb::bytes &folder) {
  const char *path = folder.c_str();
  check(withoutGIL(
      [&] { return qdqArtifactWrite(artifact.handle.get(), path); }));
}

static std::map<std::string, QdqFile> getFiles(const Artifact &artifact) {
  std::map<std::string, QdqFile> files;
  const QdqArtifact *handle = artifact.handle.get();
  for (size_t index = 0; index < qdqArtifactGetNumFiles(handle); ++index) {
    QdqFile file = qdqArtifactGetFile(handle, index);
    files[file.name] = file;
  }
  return files;
}

static std::map<std::string, size_t> getFileSizes(const Artifact &artifact) {
  std::map<std::string, size_t> sizes;
  for (const auto &[name, file] : getFiles(artifact))
    sizes[name] = file.size;
  return sizes;
}

static nb::bytes readFile(const Artifact &artifact, const std::string &name) {
  QdqFile file = getFiles(artifact).at(name);
  return nb::bytes(file.data, file.size);
}

/// The view keeps the artifact alive.
static nb::ndarray<nb::numpy, const uint8_t> viewFile(nb::handle self,
                                                      const std::string &name) {
  QdqFile file = getFiles(nb::cast<const Artifact &>(self)).at(name);
  return {file.data, {file.size}, self};
}

static Artifact copyWithFile(const Artifact &artifact, const std::string &name,
                             const nb::bytes &contents) {
  QdqArtifact *copy = nullptr;
  check(qdqArtifactCopyWithFile(
      artifact.handle.get(), {name.c_str(), contents.c_str(), contents.size()},
      &copy));
  return Artifact(copy);
}

static std::string printIR(const Artifact &artifact) {
  std::string text;
  check(qdqArtifactPrintIR(
      artifact.handle.get(),
      [](const char *part, size_t size, void *into) {
        static_cast<std::string *>(into)->append(part, size);
      },
      &text));
  return text;
}

namespace {
struct Draft {
  explicit Draft(const nb::bytes &target) {
    QdqDraft *draft = nullptr;
    const char *text = target.c_str();
    check(withoutGIL([&] { return qdqDraftCreate(text, &draft); }));
    handle.reset(draft);
    path = nb::bytes(qdqDraftGetPath(draft));
  }

  void commit() const {
    if (!handle)
      throw nb::value_error("the draft is closed");
    check(withoutGIL([&] { return qdqDraftCommit(handle.get()); }));
  }

  void close() { handle.reset(); }

  Owned<QdqDraft> handle{nullptr, qdqDraftDestroy};
  nb::bytes path;
};
} // namespace

nb::class_<Artifact> defineArtifact(nb::module_ &module) {
  nb::class_<Draft>(module, "Draft")
      .def(nb::init<const nb::bytes &>())
      .def_ro("path", &Draft::path)
      .def("commit", &Draft::commit)
      .def("close", &Draft::close);
  return nb::class_<Artifact>(module, "Artifact")
      .def_static("read", readFolder)
      .def_static("create", create)
      .def("write", writeFolder)
      .def("file_sizes", getFileSizes)
      .def("read_file", readFile)
      .def("view_file", viewFile)
      .def("with_file", copyWithFile)
      .def("print_ir", printIR);
}
