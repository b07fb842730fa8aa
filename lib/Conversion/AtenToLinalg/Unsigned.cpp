//===- Unsigned.cpp - uint8 tensors, held in wider integers ---------------===//

#include "Loops.h"
#include "Lowering.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

static bool holdsBytes(Value value) {
  return getElementTypeOrSelf(value).isUnsignedInteger(8);
}

static Value buildBitcast(ImplicitLocOpBuilder &b, Value bytes, Type type) {
  if (auto earlier = bytes.getDefiningOp<tensor::BitcastOp>();
      earlier && getElementTypeOrSelf(earlier.getSource()) == type)
    return earlier.getSource();
  return tensor::BitcastOp::create(b, getTensorType(bytes).clone(type), bytes);
}

static Value widenBytes(ImplicitLocOpBuilder &b, Value bytes) {
  return mapTensors(b, buildBitcast(b, bytes, b.getI8Type()),
                    [&](ValueRange x) {
                      return Scalar(b, x[0]).toInteger(16, /*isSigned=*/false);
                    });
}

static Value narrowToBytes(ImplicitLocOpBuilder &b, Value wide) {
  Value wrapped = mapTensors(
      b, wide, [&](ValueRange x) { return Scalar(b, x[0]).toInteger(8); });
  return buildBitcast(b, wrapped, b.getIntegerType(8, /*isSigned=*/false));
}

bool aten::hasSignlessTypes(CallOp op) {
  auto isSignless = [](Type type) {
    return type.isIndex() || getElementTypeOrSelf(type).isSignlessIntOrFloat();
  };
  return llvm::all_of(op->getOperandTypes(), isSignless) &&
         llvm::all_of(op->getResultTypes(), isSignless);
}

LogicalResult
aten::lowerOnWiderIntegers(CallOp op,
                           function_ref<LogicalResult(CallOp)> lower) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  SmallVector<Value> operands = op->getOperands();
  for (Value &operand : operands)
    if (holdsBytes(operand))
      operand = widenBytes(b, operand);
  auto wide = cast<CallOp>(b.clone(*op));
  wide->setOperands(operands);
  for (Value result : wide.getResults())
    if (holdsBytes(result))
      result.setType(getTensorType(result).clone(b.getI16Type()));

  // Holds the results while `lower` replaces them.
  SmallVector<Value> read;
  for (OpResult result : op.getResults())
    if (!result.use_empty())
      read.push_back(wide.getResult(result.getResultNumber()));
  auto holder = UnrealizedConversionCastOp::create(b, b.getNoneType(), read);
  bool isLowered = hasSignlessTypes(wide) && succeeded(lower(wide));
  read = holder.getInputs();
  holder.erase();
  if (!isLowered) {
    wide.erase();
    return failure();
  }
  const Value *next = read.begin();
  for (Value result : op.getResults())
    if (!result.use_empty())
      result.replaceAllUsesWith(holdsBytes(result) ? narrowToBytes(b, *next++)
                                                   : *next++);
  op.erase();
  return success();
}
