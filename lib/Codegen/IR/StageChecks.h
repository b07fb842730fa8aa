//===- StageChecks.h - Rules that all stages share --------------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_IR_STAGECHECKS_H
#define QDQ_LIB_CODEGEN_IR_STAGECHECKS_H

#include "qdq/Codegen/IR/Kernel.h"

namespace mlir::qdq::kernel {

/// `region` yields the stage's results, each from a member or as its argument.
LogicalResult verifyResults(Operation *stage, Region &region);
/// Each member of `region` names only the first `numLoops` loops.
LogicalResult verifyMembers(Operation *stage, Region &region,
                            unsigned numLoops);

} // namespace mlir::qdq::kernel

#endif // QDQ_LIB_CODEGEN_IR_STAGECHECKS_H
