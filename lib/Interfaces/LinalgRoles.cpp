//===- LinalgRoles.cpp - The roles of linalg ops --------------------------===//

#include "Models.h"
#include "qdq/Builders/LinalgBuilders.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::qdq;

bool qdq::sumsFloatProducts(Operation *op) {
  Block *body = cast<linalg::LinalgOp>(op).getBlock();
  auto add =
      body->getTerminator()->getOperand(0).getDefiningOp<arith::AddFOp>();
  Value sum = body->getArgument(2);
  if (!add || !llvm::is_contained(add->getOperands(), sum))
    return false;
  Value term = add.getLhs() == sum ? add.getRhs() : add.getLhs();
  auto product = term.getDefiningOp<arith::MulFOp>();
  if (!product)
    return false;
  auto uncast = [](Value value) {
    while (
        isa_and_present<arith::ExtFOp, arith::TruncFOp>(value.getDefiningOp()))
      value = value.getDefiningOp()->getOperand(0);
    return value;
  };
  Value factors[] = {uncast(product.getLhs()), uncast(product.getRhs())};
  return llvm::is_contained(factors, body->getArgument(0)) &&
         llvm::is_contained(factors, body->getArgument(1));
}

static bool isAllZero(Value tensor) {
  if (auto fill = tensor.getDefiningOp<linalg::FillOp>())
    tensor = fill.getInputs()[0];
  return matchPattern(tensor, m_AnyZeroFloat());
}

bool qdq::sumsTensorProducts(Operation *operation) {
  auto op = cast<linalg::LinalgOp>(operation);
  return op.hasPureTensorSemantics() && op.getNumDpsInputs() == 2 &&
         op.getNumDpsInits() == 1 && op.getNumReductionLoops() > 0 &&
         llvm::all_of(op->getOperandTypes(), llvm::IsaPred<RankedTensorType>) &&
         sumsFloatProducts(op);
}

Value qdq::buildAccumulated(ImplicitLocOpBuilder &b, Operation *op,
                            Value sums) {
  Value init = cast<linalg::LinalgOp>(op).getDpsInits()[0];
  Type type = getElementTypeOrSelf(init);
  if (isAllZero(init))
    return buildFloatCast(b, sums, type);
  return buildElementwise(
      b, getSizes(b, init), {sums, init}, [&](ValueRange x) {
        Value start = buildCast(b, x[1], x[0].getType());
        return buildCast(b, arith::AddFOp::create(b, x[0], start), type);
      });
}

/// Of an op that yields its input, or an element that it reads at its own
/// position.
static std::optional<View> findCopy(linalg::LinalgOp op) {
  if (!op.hasPureTensorSemantics() || op->getNumResults() != 1 ||
      !op.getIndexingMapsArray().back().isPermutation())
    return std::nullopt;
  Value element = op.getBlock()->getTerminator()->getOperand(0), source;
  SmallVector<AffineExpr> indices;
  if (auto argument = dyn_cast<BlockArgument>(element);
      argument && argument.getOwner() == op.getBlock()) {
    OpOperand *input = op.getMatchingOpOperand(argument);
    source = input->get();
    llvm::append_range(indices, op.getMatchingIndexingMap(input).getResults());
  } else if (auto read = element.getDefiningOp<tensor::ExtractOp>();
             read && !op->isAncestor(
                         read.getTensor().getParentBlock()->getParentOp())) {
    source = read.getTensor();
    for (Value index : read.getIndices()) {
      auto loop = index.getDefiningOp<linalg::IndexOp>();
      indices.push_back(loop ? getAffineDimExpr(loop.getDim(), op.getContext())
                             : nullptr);
    }
  }
  auto type = source ? dyn_cast<RankedTensorType>(source.getType()) : nullptr;
  if (!type)
    return std::nullopt;
  View view{source, {}};
  for (auto [index, size] : llvm::zip_equal(indices, type.getShape())) {
    std::optional<unsigned> axis =
        index ? op.getIndexingMapsArray().back().getResultPosition(index)
              : std::nullopt;
    bool isWhole = axis && ShapedType::isStatic(size) &&
                   size == getTensorType(op->getResult(0)).getDimSize(*axis);
    view.axes.push_back(isWhole ? axis : std::nullopt);
  }
  return view;
}

/// The read in a generic op that yields `table[row, j]`, with `j` its last loop
/// and `row` independent of `j`.
static tensor::ExtractOp findRowRead(linalg::GenericOp op) {
  if (!op.hasPureTensorSemantics() || op.getNumResults() != 1 ||
      !op.getIndexingMapsArray().back().isIdentity())
    return nullptr;
  auto read = op.getBody()
                  ->getTerminator()
                  ->getOperand(0)
                  .getDefiningOp<tensor::ExtractOp>();
  if (!read || read->getParentOp() != op || read.getIndices().size() != 2 ||
      !read->hasOneUse() || !op.getRegionOutputArgs()[0].use_empty() ||
      op->isAncestor(read.getTensor().getParentBlock()->getParentOp()))
    return nullptr;

  unsigned last = op.getNumLoops() - 1;
  auto column = read.getIndices()[1].getDefiningOp<linalg::IndexOp>();
  auto isLast = [&](linalg::IndexOp index) { return index.getDim() == last; };
  if (!column || !isLast(column) || !column->hasOneUse() ||
      llvm::count_if(op.getBody()->getOps<linalg::IndexOp>(), isLast) != 1 ||
      getTensorType(op.getResult(0)).getShape().back() !=
          read.getTensor().getType().getDimSize(1))
    return nullptr;
  for (OpOperand *input : op.getDpsInputOperands())
    if (op.getMatchingIndexingMap(input).isFunctionOfDim(last))
      return nullptr;
  return read;
}

namespace {
template <typename OpTy>
struct LinalgContractionModel
    : ContractionRole::ExternalModel<LinalgContractionModel<OpTy>, OpTy> {
  std::optional<Contraction> getContraction(Operation *operation) const {
    auto op = cast<linalg::LinalgOp>(operation);
    if (!sumsTensorProducts(op))
      return std::nullopt;
    SmallVector<AffineMap> maps = op.getIndexingMapsArray();
    if (!maps[0].isProjectedPermutation(/*allowZeroInResults=*/true) ||
        !maps[1].isProjectedPermutation(/*allowZeroInResults=*/true) ||
        !maps[2].isProjectedPermutation())
      return std::nullopt;
    return Contraction{{op.getDpsInputOperand(0), maps[0]},
                       {op.getDpsInputOperand(1), maps[1]},
                       maps[2]};
  }

  Value buildFromProduct(Operation *op, ImplicitLocOpBuilder &b,
                         Value product) const {
    return buildAccumulated(b, op, product);
  }
};

struct LinalgViewModel : ViewRole::FallbackModel<LinalgViewModel> {
  std::optional<View> getView(Operation *op) const {
    return findCopy(cast<linalg::LinalgOp>(op));
  }
};

struct LinalgPointwiseModel
    : PointwiseRole::ExternalModel<LinalgPointwiseModel, linalg::GenericOp> {
  bool onlyPassesNaN(Operation *operation) const {
    auto op = cast<linalg::GenericOp>(operation);
    auto keepsPlaces = [&](AffineMap map) {
      return map.isIdentity() || map.getNumResults() < op.getNumLoops();
    };
    auto isTame = [&](Operation &inner) {
      return isa<arith::AddFOp, arith::ExtFOp, arith::MulFOp, arith::SubFOp,
                 arith::TruncFOp, linalg::YieldOp>(inner) &&
             llvm::all_of(inner.getOperands(), [&](Value operand) {
               return operand.getParentBlock() == op.getBody();
             });
    };
    return op.isAllParallelLoops() && op.getNumResults() == 1 &&
           op.getRegionOutputArgs()[0].use_empty() &&
           llvm::all_of(op.getIndexingMapsArray(), keepsPlaces) &&
           llvm::all_of(*op.getBody(), isTame);
  }
};

struct LinalgLookupModel
    : LookupRole::ExternalModel<LinalgLookupModel, linalg::GenericOp> {
  OpOperand *getTable(Operation *op) const {
    tensor::ExtractOp read = findRowRead(cast<linalg::GenericOp>(op));
    return read ? &read.getTensorMutable() : nullptr;
  }

  Value buildLookup(Operation *operation, ImplicitLocOpBuilder &b,
                    Value table) const {
    Type type = getTensorType(table).getElementType();
    Sizes sizes = getSizes(b, operation->getResult(0));
    sizes.back() = getSize(b, table, 1);
    Value init = buildEmpty(b, sizes, type);

    auto op = cast<linalg::GenericOp>(b.clone(*operation));
    tensor::ExtractOp read = findRowRead(op);
    read.getTensorMutable().assign(table);
    read.getResult().setType(type);
    op.getDpsInitsMutable().assign(init);
    op.getRegionOutputArgs()[0].setType(type);
    op.getResult(0).setType(init.getType());
    return op.getResult(0);
  }
};
} // namespace

template <typename... OpTys>
static void attachContractionModels(MLIRContext &context) {
  (OpTys::template attachInterface<LinalgContractionModel<OpTys>>(context),
   ...);
}

void qdq::registerLinalgRoles(DialectRegistry &registry) {
  using namespace linalg;
  registry.addExtension(+[](MLIRContext *context, LinalgDialect *dialect) {
    attachContractionModels<GenericOp, ContractOp, MatmulOp, BatchMatmulOp,
                            BatchReduceMatmulOp, MatvecOp, VecmatOp,
                            BatchMatvecOp, BatchVecmatOp, DotOp>(*context);
    GenericOp::attachInterface<LinalgLookupModel, LinalgPointwiseModel,
                               LinalgViewModel>(*context);
    BroadcastOp::attachInterface<LinalgViewModel>(*context);
    CopyOp::attachInterface<LinalgViewModel>(*context);
    TransposeOp::attachInterface<LinalgViewModel>(*context);
    attachLinalgConvolutionModels(dialect);
    attachLinalgPrecisionModels(dialect);
  });
}
