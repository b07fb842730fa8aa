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
  ];
}

def QDQ_LookupRole : QDQ_Role<"LookupRole"> {
  let description = [{
    An op that may copy whole rows of a matrix to the last axis of its result,
    such as an embedding.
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

def QDQ_CompositeRole : QDQ_Role<"CompositeRole"> {
  let description = [{
    An op that may hide contractions of activations, such as attention. It has to
    be taken apart before the values between them can be quantized.
  }];
  let methods = [
    InterfaceMethod<"Whether `decompose` applies.", "bool", "hidesContractions">,
    InterfaceMethod<"Builds the op from its parts, and returns the result.",
      "::mlir::Value", "decompose", (ins "::mlir::ImplicitLocOpBuilder &":$b)>,
  ];
}

#endif // QDQ_INTERFACES_ROLES_TD
