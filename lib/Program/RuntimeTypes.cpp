//===- RuntimeTypes.cpp - Between the IR and the runtime ------------------===//

#include "qdq/Program/RuntimeTypes.h"

using namespace mlir;
using qdqrt::DType;

std::optional<qdqrt::TensorType> qdq::getRuntimeType(Type tensorType) {
  auto tensor = dyn_cast<RankedTensorType>(tensorType);
  std::optional<DType> dtype =
      tensor ? getRuntimeDType(tensor.getElementType()) : std::nullopt;
  if (!dtype)
    return std::nullopt;
  qdqrt::TensorType type{*dtype, tensor.getShape()};
  llvm::replace(type.shape, ShapedType::kDynamic, qdqrt::kDynamicSize);
  return type;
}
