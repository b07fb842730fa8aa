//===- KernelCache.cpp - Compiled kernels on disk -------------------------===//
//
// An entry is a shared library or PTX, followed by its hash. The cache only
// saves time, so an entry that is damaged, or cannot be written, is compiled
// again.
//
//===----------------------------------------------------------------------===//

#include "qdq/Execution/Executable.h"
#include "qdq/Program/RuntimeTypes.h"
#include "qdq/Runtime/Error.h"
#include "qdq/Training/TrainingKernel.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/SHA256.h"

#include <dlfcn.h>

using namespace mlir;
using namespace mlir::qdq;
namespace fs = llvm::sys::fs;

static constexpr size_t kHashLength = 64;

static std::string hash(StringRef bytes) {
  return llvm::toHex(llvm::SHA256::hash(llvm::arrayRefFromStringRef(bytes)),
                     /*LowerCase=*/true);
}

/// Tells one build of the compiler from another.
static std::string describeCompiler() {
  Dl_info info{};
  fs::file_status status;
  dladdr(reinterpret_cast<void *>(&describeCompiler), &info);
  if (fs::status(info.dli_fname, status))
    return {};
  return std::to_string(status.getSize()) + " " +
         std::to_string(
             status.getLastModificationTime().time_since_epoch().count());
}

/// Empty if there is no cache.
static std::string getEntryPath(StringRef source, const qdqrt::CpuTarget &cpu) {
  static const std::string compiler = describeCompiler();
  SmallString<128> path = StringRef(std::getenv("QDQ_CACHE_DIR"));
  if (path.empty() && llvm::sys::path::cache_directory(path))
    llvm::sys::path::append(path, "qdq");
  if (path.empty() || compiler.empty() ||
      fs::create_directories(path, /*IgnoreExisting=*/true, fs::owner_all))
    return {};
  llvm::sys::path::append(path, hash(compiler + cpu.name + source.str()));
  return path.str().str();
}

static std::optional<qdqrt::Bytes> readEntry(StringRef path) {
  auto file = llvm::MemoryBuffer::getFile(path);
  StringRef entry = file ? (*file)->getBuffer() : "";
  StringRef library =
      entry.take_front(std::max(entry.size(), kHashLength) - kHashLength);
  if (hash(library) != entry.take_back(kHashLength))
    return std::nullopt;
  return qdqrt::Bytes::copy(library);
}

static void writeEntry(const std::string &path, StringRef library) {
  try {
    qdqrt::replaceFile(path, (library + hash(library)).str());
  } catch (const qdqrt::Error &) { // NOLINT(bugprone-empty-catch)
    // The next process compiles it again.
  }
}

std::unique_ptr<qdqrt::Model> qdq::loadKernel(OwningOpRef<ModuleOp> module,
                                              const qdqrt::CudaHooks &hooks) {
  Location loc = module->getLoc();
  std::optional<int> arch = getDefaultArch(*module);
  std::string source;
  llvm::raw_string_ostream(source) << *module;
  const qdqrt::CpuTarget *cpu = findHostTarget(loc);
  FailureOr<Executable> executable =
      Executable::create(std::move(module), arch);
  if (failed(executable) || !cpu)
    return nullptr;

  std::string path = getEntryPath(source, *cpu);
  std::map<std::string, std::string> entries = {{cpu->getLibraryName(), path}};
  if (arch)
    entries[executable->getSignature().cuda.getTarget().getFileName()] =
        path + ".ptx";
  FailureOr<qdqrt::FileMap> code = qdqrt::FileMap();
  for (const auto &[name, entry] : entries)
    if (std::optional<qdqrt::Bytes> contents =
            path.empty() ? std::nullopt : readEntry(entry))
      (*code)[name] = *contents;
  if (code->size() != entries.size()) {
    code = executable->emit(cpu);
    if (failed(code))
      return nullptr;
    for (const auto &[name, entry] : entries)
      if (!path.empty())
        writeEntry(entry, code->at(name).view());
  }
  std::unique_ptr<qdqrt::Model> model;
  (void)callRuntime(loc, [&] {
    model = std::make_unique<qdqrt::Model>(
        executable->getSignature(), *code, qdqrt::TensorMap(), *cpu,
        qdqrt::RunOptions{1, nullptr, hooks});
  });
  return model;
}
