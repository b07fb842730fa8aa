//===- DTypes.cpp - Element types, as the runtime numbers them ------------===//

#include "qdq/Builders/DTypes.h"

#include "mlir/IR/Builders.h"

using namespace mlir;
using qdqrt::DType;

/// In the order of `DType`.
static SmallVector<Type, 10> getElementTypes(MLIRContext *context) {
  Builder b(context);
  return {b.getI1Type(),  b.getIntegerType(8, /*isSigned=*/false),
          b.getI8Type(),  b.getI16Type(),
          b.getI32Type(), b.getI64Type(),
          b.getF16Type(), b.getBF16Type(),
          b.getF32Type(), b.getF64Type()};
}

Type qdq::getElementType(MLIRContext *context, DType dtype) {
  return getElementTypes(context)[llvm::to_underlying(dtype)];
}

std::optional<DType> qdq::getRuntimeDType(Type elementType) {
  if (elementType.isIndex())
    return DType::I64;
  for (auto [index, type] :
       llvm::enumerate(getElementTypes(elementType.getContext())))
    if (type == elementType)
      return static_cast<DType>(index);
  return std::nullopt;
}
