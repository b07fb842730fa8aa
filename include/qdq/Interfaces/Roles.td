//===- Roles.td - What quantization asks of an op ----------*- tablegen -*-===//

#ifndef QDQ_INTERFACES_ROLES_TD
#define QDQ_INTERFACES_ROLES_TD

include "mlir/IR/OpBase.td"

class QDQ_Role<string name> : OpInterface<name> {
  let cppNamespace = "::mlir::qdq";
}

def QDQ_ContractionRole : QDQ_Role<"ContractionRole"> {
  let description = [{
    An op that may sum products of two float tensors, such as a linear layer.
    Generic ops hold the role only in some instances, so they may decline it.
  }];
  let methods = [
    InterfaceMethod<"The two factors and their loops, or nothing.",
      "::std::optional<::mlir::qdq::Contraction>", "getContraction">,
    InterfaceMethod<[{
        Given the sum of products, builds the rest of the op, such as adding a
        bias, and returns what replaces its result.
      }], "::mlir::Value", "buildFromProduct",
      (ins "::mlir::ImplicitLocOpBuilder &":$b, "::mlir::Value":$product)>,
    InterfaceMethod<[{
        The same for a 16-bit op, given the sum in f32. The default rounds the
        sum first; an op with a bias is more exact if it rounds last.
      }], "::mlir::Value", "buildFromWideProduct",
      (ins "::mlir::ImplicitLocOpBuilder &":$b, "::mlir::Value":$product), "", [{
        return ::llvm::cast<::mlir::qdq::ContractionRole>($_op.getOperation())
            .buildFromProduct(b, ::mlir::qdq::buildFloatCast(b, product,
                ::mlir::getElementTypeOrSelf($_op->getResult(0))));
      }]>,
  ];
}

def QDQ_ConvolutionRole : QDQ_Role<"ConvolutionRole"> {
  let description = [{
    An op that may convolve a float tensor with a weight of static shape.
  }];
  let methods = [
    InterfaceMethod<"The two factors and the windows, or nothing.",
      "::std::optional<::mlir::qdq::Convolution>", "getConvolution">,
    InterfaceMethod<[{
        Given the sums of products, in f32 for a 16-bit op, builds the rest of the
        op and returns what replaces its result.
      }], "::mlir::Value", "buildFromSums",
      (ins "::mlir::ImplicitLocOpBuilder &":$b, "::mlir::Value":$sums)>,
  ];
}

def QDQ_PoolingRole : QDQ_Role<"PoolingRole"> {
  let description = [{
    An op whose first result may be the maxima or the means of windows, and whose
    other results are not used.
  }];
  let methods = [
    InterfaceMethod<"The input and the windows, or nothing.",
      "::std::optional<::mlir::qdq::Pooling>", "getPooling">,
  ];
}

def QDQ_LookupRole : QDQ_Role<"LookupRole"> {
  let description = [{
    An op that may copy whole rows of a matrix to the last axis of its result,
    such as an embedding. The matrix may have leading axes of size 1.

    With a longer leading axis, the table holds the weights of experts, and the op
    picks a whole matrix for each row of a product. It is then a linear layer, and
    `buildLookup` is not called.
  }];
  let methods = [
    InterfaceMethod<"The matrix, or null.", "::mlir::OpOperand *", "getTable">,
    InterfaceMethod<[{
        Builds the same lookup in another table with as many rows, of any static
        width and any element type.
      }], "::mlir::Value", "buildLookup",
      (ins "::mlir::ImplicitLocOpBuilder &":$b, "::mlir::Value":$table)>,
  ];
}

def QDQ_ViewRole : QDQ_Role<"ViewRole"> {
  let description = [{
    An op whose result may hold nothing but the elements of one tensor, such as a
    transpose, a reshape or a broadcast. A weight behind such ops is quantized once,
    and not once for each copy.
  }];
  let methods = [
    InterfaceMethod<"The tensor and where its axes go, or nothing.",
      "::std::optional<::mlir::qdq::View>", "getView">,
  ];
}

def QDQ_ScalingRole : QDQ_Role<"ScalingRole"> {
  let description = [{
    An op whose result may be scaled along an axis, by positive factors, through its
    operands. A norm takes them into its weight and bias. Smoothing then costs nothing.
  }];
  let methods = [
    InterfaceMethod<"The operands that all have to be scaled; none if no way exists.",
      "::llvm::SmallVector<::mlir::qdq::OperandAxis>", "getScaledOperands",
      (ins "int64_t":$axis)>,
  ];
}

def QDQ_PointwiseRole : QDQ_Role<"PointwiseRole"> {
  let description = [{
    An op that may compute each element from the same element of each operand that
    has the result's rank. Where NaN lies in its result then follows from its operands,
    and a quantizer behind it need not look.
  }];
  let methods = [
    InterfaceMethod<[{
        Whether it does, gives NaN for NaN, and is finite for finite numbers of
        moderate size.
      }], "bool", "onlyPassesNaN">,
  ];
}

def QDQ_CompositeRole : QDQ_Role<"CompositeRole"> {
  let description = [{
    An op that may hide contractions of activations, such as attention. It has to
    be taken apart before the values between them can be quantized.
  }];
  let methods = [
    InterfaceMethod<"Whether `decompose` applies.", "bool", "hidesContractions">,
    InterfaceMethod<"Builds the op from its parts, and returns the result.",
      "::mlir::Value", "decompose", (ins "::mlir::ImplicitLocOpBuilder &":$b)>,
    InterfaceMethod<"What its scores come from, if it is attention of a known scale.",
      "::std::optional<::mlir::qdq::Attention>", "getAttention", (ins), "",
      "return std::nullopt;">,
  ];
}

def QDQ_OperatorRole : QDQ_Role<"OperatorRole"> {
  let description = [{
    An op that a MASE config may select, by its operator or by the name of its node.
  }];
  let methods = [
    InterfaceMethod<"MASE's name for the operator and its operands, or nothing.",
      "::std::optional<::mlir::qdq::Operator>", "getOperator">,
  ];
}

def QDQ_PlacementRole : QDQ_Role<"PlacementRole"> {
  let description = [{
    An op that departs from the rule for devices, which needs no role: all
    tensor operands are on one device, and the results are there too.
  }];
  let methods = [
    InterfaceMethod<[{
        Whether the op reads the elements of `operand`. One that gives only its
        shape may be on any device.
      }], "bool", "readsElements", (ins "::mlir::OpOperand &":$operand)>,
    InterfaceMethod<"The device that the op names for its results, or null.",
      "::mlir::qdq::DeviceAttr", "getStatedDevice">,
  ];
}

def QDQ_PrecisionRole : QDQ_Role<"PrecisionRole"> {
  let description = [{
    An op that can take other float types than it has. An op without the role
    keeps its types: autocast casts its operands back. `UniformPrecisionModel`
    answers for ops whose float operands and results all have one type.
  }];
  let methods = [
    InterfaceMethod<"What autocast does to the inputs on this kind of device.",
      "::mlir::qdq::AutocastPolicy", "getAutocastPolicy",
      (ins "::mlir::qdq::DeviceKind":$device)>,
    InterfaceMethod<[{
        The float tensors whose type may change. An accumulator or a scale is
        not among them.
      }], "::mlir::qdq::Operands", "getFloatInputs">,
    InterfaceMethod<"The operands that have to have one type on this device.",
      "::mlir::qdq::Operands", "getMatchedInputs",
      (ins "::mlir::qdq::DeviceKind":$device)>,
    InterfaceMethod<[{
        Fits the op to the types that its inputs have now, and returns the
        values that stand for its results.
      }], "::llvm::SmallVector<::mlir::Value>", "retype",
      (ins "const ::mlir::qdq::Retyping &":$retyping)>,
    InterfaceMethod<"Builds a cast of a float tensor in the op's own dialect.",
      "::mlir::Value", "buildCast", (ins "::mlir::ImplicitLocOpBuilder &":$b,
        "::mlir::Value":$tensor, "::mlir::Type":$elementType)>,
  ];
}

#endif // QDQ_INTERFACES_ROLES_TD
