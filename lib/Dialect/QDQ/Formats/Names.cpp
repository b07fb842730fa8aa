//===- Names.cpp - Formats by the names that users write ------------------===//

#include "qdq/Dialect/QDQ/IR/QDQ.h"

using namespace mlir;
using namespace mlir::qdq;

FormatAttr qdq::lookupFormat(StringRef name, Location loc,
                             StringRef otherChoices) {
  StringRef rest = name;
  bool isUnsigned = rest.consume_front_insensitive("u");
  unsigned width = 0;
  if (rest.consume_front_insensitive("int") && !rest.getAsInteger(10, width))
    return IntFormatAttr::getChecked([&] { return emitError(loc); },
                                     loc.getContext(), width, isUnsigned);
  emitError(loc) << "unknown format " << StringAttr::get(loc.getContext(), name)
                 << "; the choices are int2 to int8, uint2 to uint8"
                 << otherChoices;
  return nullptr;
}
