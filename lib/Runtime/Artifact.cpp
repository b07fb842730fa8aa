//===- Artifact.cpp - The manifest and its checksums ----------------------===//

#include "qdq/Runtime/Artifact.h"
#include "Manifest.h"

#include <filesystem>

#define XXH_INLINE_ALL
#include <xxhash.h>

using namespace qdqrt;
namespace fs = std::filesystem;

static constexpr char kFormatName[] = "qdq-artifact";

const GpuTarget &CudaNeeds::getTarget() const {
  const GpuTarget *target = findGpuTarget(arch);
  if (!target)
    fail("the model is for the unknown compute capability ", arch);
  return *target;
}

static std::string getChecksum(std::string_view contents) {
  std::ostringstream text;
  text << "xxh3:" << std::hex << XXH3_64bits(contents.data(), contents.size());
  return text.str();
}

static Bytes seal(Json manifest) {
  // Over the values, not the text, so that line ends do not matter.
  manifest["checksum"] = getChecksum(manifest.dump());
  return Bytes::copy(manifest.dump(1) + "\n");
}

Artifact Artifact::create(Signature signature, FileMap files) {
  Json manifest = {{"format", kFormatName}, {"version", kArtifactVersion}};
  writeSignature(signature, manifest);
  for (const auto &[name, contents] : files)
    manifest["files"][name] = getChecksum(contents.view());

  Artifact artifact;
  artifact.signature = std::move(signature);
  artifact.files = std::move(files);
  artifact.files[kManifestFile] = seal(std::move(manifest));
  return artifact;
}

void Artifact::addFile(const std::string &name, std::string_view contents) {
  if (name == kManifestFile || fs::path(name).filename() != name)
    fail("an artifact cannot take a file named '", name, "'");
  Json manifest = parseJson(getFile(kManifestFile).view(), kManifestFile);
  manifest.erase("checksum");
  manifest["files"][name] = getChecksum(contents);
  files[name] = Bytes::copy(contents);
  files[kManifestFile] = seal(std::move(manifest));
}

namespace {
struct Manifest {
  Signature signature;
  /// By file name.
  std::map<std::string, std::string> checksums;
};
} // namespace

static Manifest parseManifest(const Bytes &text, const std::string &path) try {
  Json manifest = parseJson(text.view(), kManifestFile);
  if (!manifest.is_object() || manifest["format"] != kFormatName)
    fail("its ", kManifestFile, " belongs to something else");
  Json version = manifest.at("version");
  if (!version.is_number_integer() || version < 1 || version > kArtifactVersion)
    fail("it has format version ", version,
         ", but this release reads versions 1 to ", kArtifactVersion);
  Json checksum = manifest.at("checksum");
  manifest.erase("checksum");
  if (checksum != getChecksum(manifest.dump()))
    fail(kManifestFile, " is damaged: its checksum differs");
  Manifest parsed;
  parsed.signature = readSignature(manifest, version);
  manifest.at("files").get_to(parsed.checksums);
  for (const auto &[name, sum] : parsed.checksums)
    if (fs::path(name).filename() != name)
      fail(kManifestFile, " names a file outside the folder: '", name, "'");
  return parsed;
} catch (const Json::exception &error) {
  fail("cannot load '", path, "': ", kManifestFile,
       " is damaged: ", error.what());
} catch (const Error &error) {
  fail("cannot load '", path, "': ", error.what());
}

const Bytes &Artifact::getFile(const std::string &name) const {
  auto file = files.find(name);
  if (file == files.end())
    fail("the artifact has no file '", name, "'");
  return file->second;
}

Artifact Artifact::parse(FileMap files, const std::string &path) {
  Artifact artifact;
  artifact.files = std::move(files);
  Manifest manifest = parseManifest(artifact.getFile(kManifestFile), path);
  for (const auto &[name, sum] : manifest.checksums)
    if (sum != getChecksum(artifact.getFile(name).view()))
      fail("cannot load '", path, "': ", name,
           " is damaged: its checksum differs");
  for (const auto &[name, contents] : artifact.files)
    if (fs::path(name).filename() != name)
      fail("cannot load '", path, "': the file '", name,
           "' is outside the folder");
  artifact.signature = std::move(manifest.signature);
  return artifact;
}

std::set<std::string> Artifact::listFiles(const Bytes &manifest,
                                          const std::string &path) {
  std::set<std::string> names;
  for (const auto &[name, sum] : parseManifest(manifest, path).checksums)
    names.insert(name);
  return names;
}
