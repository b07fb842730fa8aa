//===- Roles.cpp - What quantization asks of an op ------------------------===//

#include "qdq/Interfaces/Roles.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

using namespace mlir;
using namespace mlir::qdq;

#include "qdq/Interfaces/Roles.cpp.inc"

void qdq::registerRoles(DialectRegistry &registry) {
  registerAtenRoles(registry);
  registerCoreRoles(registry);
  registerLinalgRoles(registry);
  registerTosaRoles(registry);
}

void qdq::decomposeComposite(CompositeRole op) {
  Operation *before = op->getPrevNode();
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value result = op.decompose(b);
  for (Operation *part = op->getPrevNode(); part != before;
       part = part->getPrevNode())
    if (part->getDialect() == op->getDialect() && !isImplicitCast(part))
      part->setDiscardableAttrs(op->getDiscardableAttrDictionary());
  op->getResult(0).replaceAllUsesWith(result);
  op->erase();
}
