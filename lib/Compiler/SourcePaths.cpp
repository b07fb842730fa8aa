//===- SourcePaths.cpp - Locations that are fit to share ------------------===//

#include "SourcePaths.h"

#include "mlir/IR/AttrTypeSubElements.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace mlir;

static StringRef getPathInPackage(StringRef path) {
  // A .pt2 may come from a machine whose files are not here.
  for (StringRef marker : {"/site-packages/", "/dist-packages/"})
    if (size_t place = path.rfind(marker); place != StringRef::npos)
      return path.drop_front(place + marker.size());
  // This names no machine, and may have been shortened before.
  if (llvm::sys::path::is_relative(path) && !path.starts_with(".."))
    return path;
  StringRef folder = llvm::sys::path::parent_path(path);
  while (!folder.empty() && llvm::sys::fs::exists(folder + "/__init__.py"))
    folder = llvm::sys::path::parent_path(folder);
  return path.drop_front(folder.size()).ltrim('/');
}

void qdq::shortenSourcePaths(Operation *root) {
  AttrTypeReplacer replacer;
  replacer.addReplacement([](FileLineColRange loc) -> Attribute {
    StringRef path = loc.getFilename();
    auto shorter = StringAttr::get(loc.getContext(), getPathInPackage(path));
    return FileLineColRange::get(shorter, loc.getStartLine(),
                                 loc.getStartColumn());
  });
  replacer.recursivelyReplaceElementsIn(root, /*replaceAttrs=*/false,
                                        /*replaceLocs=*/true);
}
