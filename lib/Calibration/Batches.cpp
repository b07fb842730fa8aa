//===- Batches.cpp - Calibration data that is read many times -------------===//

#include "qdq/Calibration/Batches.h"
#include "qdq/Calibration/Probe.h"
#include "qdq/Program/RuntimeTypes.h"
#include "qdq/Runtime/Error.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::qdq;
namespace fs = llvm::sys::fs;

static constexpr char kSpoolName[] = "the temporary copy of the batches";

static FILE *createNamelessFile() {
  int descriptor = -1;
  SmallString<128> path;
  if (std::error_code error =
          fs::createTemporaryFile("qdq", "batches", descriptor, path))
    qdqrt::fail("cannot create ", kSpoolName, ": ", error.message());
  std::remove(path.c_str());
  return fdopen(descriptor, "w+");
}

LogicalResult Batches::add(const qdqrt::TensorMap &batch, const Twine &name) {
  return callRuntime(loc, [&] {
    if (!spool)
      spool.reset(createNamelessFile());
    qdqrt::Bytes file = qdqrt::serializeSafetensors(batch);
    qdqrt::writeAll(fileno(spool.get()), file.view(), kSpoolName);
    entries.push_back({name.str(), "", spoolSize, file.size()});
    spoolSize += file.size();
  });
}

LogicalResult Batches::addFiles(StringRef path) {
  std::vector<std::string> files;
  if (!fs::is_directory(path))
    files.push_back(path.str());
  std::error_code error;
  for (fs::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    // Hidden files, such as those that macOS leaves, are no batches.
    StringRef name = llvm::sys::path::filename(entry->path());
    if (name.ends_with_insensitive(".safetensors") && !name.starts_with('.'))
      files.push_back(entry->path());
  }
  if (files.empty())
    return emitError(loc) << "the calibration folder '" << path
                          << "' holds no .safetensors file";
  llvm::sort(files);
  for (const std::string &file : files)
    entries.push_back({"batch '" + file + "'", file});
  return success();
}

qdqrt::TensorMap Batches::load(const Entry &entry) const {
  if (entry.size == 0)
    return qdqrt::readSafetensors(entry.path);
  qdqrt::Bytes file = qdqrt::Bytes::allocate(entry.size);
  for (size_t done = 0; done < entry.size;) {
    std::optional<size_t> count =
        llvm::expectedToOptional(fs::readNativeFileSlice(
            fileno(spool.get()), {file.data() + done, entry.size - done},
            entry.offset + done));
    if (!count || *count == 0)
      qdqrt::fail("cannot read ", kSpoolName);
    done += *count;
  }
  return qdqrt::parseSafetensors(file, kSpoolName);
}

LogicalResult Batches::read(size_t number, Reader reader) const {
  qdqrt::TensorMap batch;
  if (failed(callRuntime(loc, [&] { batch = load(entries[number]); })))
    return failure();
  return reader(batch, entries[number].name);
}

LogicalResult Batches::forEach(Reader reader) const {
  for (size_t number : llvm::seq(size()))
    if (failed(read(number, reader)))
      return failure();
  return success();
}

LogicalResult Batches::feed(ArrayRef<Probe *> probes,
                            const qdqrt::TensorMap &weights,
                            const qdqrt::RunOptions &options,
                            function_ref<void()> onBatch) const {
  if (empty())
    return emitError(loc) << "the recipe has smoothing or GPTQ, but there is "
                             "no calibration data; pass some batches";
  for (Probe *probe : probes)
    if (failed(probe->compile(weights, options)))
      return failure();
  return forEach([&](const qdqrt::TensorMap &batch, const Twine &name) {
    if (onBatch)
      onBatch();
    return success(llvm::all_of(probes, [&](Probe *probe) {
      return succeeded(probe->run(batch, "calibration " + name, options));
    }));
  });
}
