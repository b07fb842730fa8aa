//===- Labels.h - Reading what qdq-label-layers wrote -----------*- C++ -*-===//

#ifndef QDQ_LIB_REPORT_LABELS_H
#define QDQ_LIB_REPORT_LABELS_H

#include "qdq/Dialect/QDQ/IR/QDQ.h"

namespace mlir::qdq {

/// An entry of the label of `op`; empty if it has none.
inline StringRef readLabel(Operation *op, StringRef key) {
  auto label = op->getAttrOfType<DictionaryAttr>(kLayerAttrName);
  auto text = label ? label.getAs<StringAttr>(key) : nullptr;
  return text ? text.getValue() : "";
}

} // namespace mlir::qdq

#endif // QDQ_LIB_REPORT_LABELS_H
