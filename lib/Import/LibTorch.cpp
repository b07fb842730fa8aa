//===- LibTorch.cpp - LibTorch's reader of archives -----------------------===//
//
// A method is looked up by its mangled name, which spells out its parameters,
// so a release that changes one is refused. Nothing depends on the layout of a
// class of LibTorch's.
//
//===----------------------------------------------------------------------===//

#include "LibTorch.h"
#include "qdq/Runtime/Error.h"

#include <dlfcn.h>

using namespace mlir::qdq;

static void *openLibTorch() {
  // It is never closed, since it registers handlers for the exit.
  void *library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_LOCAL);
  if (!library)
    qdqrt::fail("reading it needs LibTorch; add the folder lib of the package "
                "torch to LD_LIBRARY_PATH (",
                dlerror(), ")");
  return library;
}

template <typename Function>
static void findReaderMethod(void *library, const std::string &mangled,
                             Function *&method) {
  std::string symbol = "_ZN6caffe29serialize19PyTorchStreamReader" + mangled;
  method = reinterpret_cast<Function *>(dlsym(library, symbol.c_str()));
  if (!method)
    qdqrt::fail("reading it needs the LibTorch of PyTorch 2.11 to 2.14 (",
                dlerror(), ")");
}

/// Throws LibTorch's errors as the runtime's: after `lead`, and without their
/// backtrace.
template <typename Action>
static auto callLibTorch(const std::string &lead, Action action) {
  try {
    return action();
  } catch (const std::exception &error) {
    std::string_view text = error.what();
    qdqrt::fail(lead, text.substr(0, text.find("\nException raised from ")));
  }
}

struct TorchStreamReader::Methods {
  explicit Methods(void *library) {
    const std::string text =
        "RKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE";
    findReaderMethod(library, "C1E" + text, construct);
    findReaderMethod(library, "D1Ev", destroy);
    findReaderMethod(library, "13getAllRecordsB5cxx11Ev", getAllRecords);
    findReaderMethod(library, "13getRecordSizeE" + text, getRecordSize);
    findReaderMethod(library, "9getRecordE" + text + "Pvm", getRecord);
  }

  void (*construct)(void *, const std::string &);
  void (*destroy)(void *);
  std::vector<std::string> (*getAllRecords)(void *);
  size_t (*getRecordSize)(void *, const std::string &);
  size_t (*getRecord)(void *, const std::string &, void *, size_t);
};

const TorchStreamReader::Methods &TorchStreamReader::getMethods() {
  static const Methods methods(openLibTorch());
  return methods;
}

TorchStreamReader::TorchStreamReader(const std::string &path) {
  // In PyTorch 2.11 to 2.14, the object takes less than 256 bytes.
  constexpr size_t kRoom = 16384;
  object = qdqrt::Bytes::allocate(kRoom);
  const Methods &methods = getMethods();
  callLibTorch("it is damaged, or no archive of PyTorch's: ",
               [&] { methods.construct(object.data(), path); });
}

TorchStreamReader::~TorchStreamReader() { getMethods().destroy(object.data()); }

std::vector<std::string> TorchStreamReader::getAllRecords() const {
  return callLibTorch("it is damaged: ", [&] {
    return getMethods().getAllRecords(object.data());
  });
}

size_t TorchStreamReader::getRecordSize(const std::string &name) const {
  return callLibTorch("its record '" + name + "' is damaged: ", [&] {
    return getMethods().getRecordSize(object.data(), name);
  });
}

void TorchStreamReader::getRecord(const std::string &name,
                                  const qdqrt::Bytes &into) const {
  callLibTorch("its record '" + name + "' is damaged: ", [&] {
    getMethods().getRecord(object.data(), name, into.data(), into.size());
  });
}
