//===- tiny-opt.cpp - A compiler that embeds QDQ --------------------------===//

#include "qdq/Dialect/QDQ/Transforms/Passes.h"
#include "qdq/Interfaces/Precision.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

#include "TinyDialect.h.inc"

#include "TinyDialect.cpp.inc"
#define GET_OP_CLASSES
#include "TinyOps.h.inc"
#define GET_OP_CLASSES
#include "TinyOps.cpp.inc"

using namespace mlir;

void tiny::TinyDialect::initialize() { addOperations<DenseOp, ReluOp>(); }

namespace {
struct DenseContraction
    : qdq::ContractionRole::ExternalModel<DenseContraction, tiny::DenseOp> {
  std::optional<qdq::Contraction> getContraction(Operation *operation) const {
    auto op = cast<tiny::DenseOp>(operation);
    auto read = [&](ArrayRef<unsigned> loops) {
      return AffineMap::getMultiDimMapWithTargets(3, loops, op.getContext());
    };
    return qdq::Contraction{{&op.getInputMutable(), read({0, 2})},
                            {&op.getWeightMutable(), read({1, 2})},
                            read({0, 1})};
  }

  Value buildFromProduct(Operation *, ImplicitLocOpBuilder &,
                         Value product) const {
    return product;
  }
};

struct TinyPrecision : qdq::UniformPrecisionModel<TinyPrecision> {
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method)
  qdq::AutocastPolicy getAutocastPolicy(Operation *op, qdq::DeviceKind) const {
    return isa<tiny::DenseOp>(op) ? qdq::AutocastPolicy::Lower
                                  : qdq::AutocastPolicy::None;
  }
};
} // namespace

int main(int argc, char **argv) {
  DialectRegistry registry;
  registry.insert<func::FuncDialect, qdq::QDQDialect, tiny::TinyDialect>();
  qdq::registerRoles(registry);
  registry.addExtension(+[](MLIRContext *context, tiny::TinyDialect *dialect) {
    tiny::DenseOp::attachInterface<DenseContraction>(*context);
    qdq::attachToOps<TinyPrecision>(dialect);
  });
  qdq::registerQDQTransformsPasses();
  return asMainReturnCode(MlirOptMain(argc, argv, "tiny-opt", registry));
}
