//===- Library.cpp - A shared library loaded from memory ------------------===//

#include "Library.h"
#include "qdq/Runtime/Error.h"

#include <cstring>
#include <sstream>

#include <dlfcn.h>
#include <sys/mman.h>

using namespace qdqrt;

Library::Library(const Bytes &image)
    : file(fdopen(memfd_create("qdq-kernels", MFD_CLOEXEC), "w"), std::fclose),
      handle(nullptr, dlclose) {
  if (!file)
    fail("cannot load the model's code: ", std::strerror(errno));
  int descriptor = fileno(file.get());
  std::string path = "/proc/self/fd/" + std::to_string(descriptor);
  writeAll(descriptor, image.view(), path);
  handle.reset(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL));
  if (!handle)
    fail("cannot load the model's code: ", dlerror());
}

bool Library::has(const std::string &symbol) const {
  return dlsym(handle.get(), symbol.c_str()) != nullptr;
}

EntryPoint Library::getEntryPoint(const std::string &symbol) const {
  void *address = dlsym(handle.get(), symbol.c_str());
  if (!address)
    fail("the model's code has no function '", symbol, "'");
  return reinterpret_cast<EntryPoint>(address);
}

KernelDescription Library::describeKernel(Kernel kernel) const {
  auto *address = reinterpret_cast<char *>(kernel);
  auto *list = static_cast<char *>(dlsym(handle.get(), kKernelListSymbol));
  std::istringstream lines(list ? list : "");
  for (KernelDescription each; std::getline(lines, each.name, '\t') &&
                               std::getline(lines, each.modules);)
    if (dlsym(handle.get(), each.name.c_str()) == address)
      return each;

  // `nm` knows the name at this offset.
  Dl_info library{};
  dladdr(address, &library);
  std::ostringstream name;
  name << "0x" << std::hex << address - static_cast<char *>(library.dli_fbase);
  return {name.str(), ""};
}
