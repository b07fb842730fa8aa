//===- Artifact.cpp - The manifest and its checksums ----------------------===//

#include "qdq/Runtime/Artifact.h"
#include "Json.h"

#include <filesystem>

#define XXH_INLINE_ALL
#include <xxhash.h>

using namespace qdqrt;
namespace fs = std::filesystem;

static constexpr char kFormatName[] = "qdq-artifact";
/// Covers the manifest, and the ABI between generated code and the runtime. An
/// artifact states the oldest version that has all it needs.
static constexpr int kFirstVersion = 1;
static constexpr int kCudaVersion = 2;

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage): the
// JSON library finds these by name and namespace.
namespace qdqrt {
void to_json(Json &json, const NamedType &tensor) {
  json = {{"name", tensor.name},
          {"dtype", getStoredName(tensor.type.dtype)},
          {"shape", tensor.type.shape}};
  if (tensor.device != kHost)
    json["device"] = tensor.device;
}

void from_json(const Json &json, NamedType &tensor) {
  json.at("name").get_to(tensor.name);
  tensor.type.shape = readIntegers(json.at("shape"));
  tensor.type.dtype = parseStoredName(json.at("dtype").get<std::string>());
  tensor.device = readInteger<int>(json.value("device", Json(kHost)));
}

void to_json(Json &json, const CudaTarget &target) {
  json = {{"arch", target.arch}, {"devices", target.devices}};
}

void from_json(const Json &json, CudaTarget &target) {
  target.arch = readInteger<int>(json.at("arch"));
  for (const Json &device : json.at("devices"))
    target.devices.push_back(readInteger<int>(device));
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Entry, symbol, inputs, outputs)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Fallback, name, call)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Signature, entries, weights, fallbacks,
                                   unusedInputs, callSpec)
} // namespace qdqrt
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)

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
  bool usesCuda = !signature.cuda.devices.empty();
  Json manifest = {{"format", kFormatName},
                   {"version", usesCuda ? kCudaVersion : kFirstVersion},
                   {"signature", signature}};
  if (usesCuda)
    manifest["cuda"] = signature.cuda;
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
  if (manifest.at("version") != kFirstVersion &&
      manifest["version"] != kCudaVersion)
    fail("it has format version ", manifest["version"],
         ", but this release reads versions ", kFirstVersion, " to ",
         kCudaVersion);
  Json checksum = manifest.at("checksum");
  manifest.erase("checksum");
  if (checksum != getChecksum(manifest.dump()))
    fail(kManifestFile, " is damaged: its checksum differs");
  Manifest parsed;
  manifest.at("signature").get_to(parsed.signature);
  parsed.signature.cuda = manifest.value("cuda", CudaTarget());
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
