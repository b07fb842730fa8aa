//===- HostOps.td - Calls of the runtime -------------------*- tablegen -*-===//

#ifndef QDQ_CODEGEN_HOST_HOSTOPS_TD
#define QDQ_CODEGEN_HOST_HOSTOPS_TD

include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"

def Host_Dialect : Dialect {
  let name = "qdq_host";
  let cppNamespace = "::mlir::qdq::host";
  let summary = "What generated code asks of the runtime";
  let description = [{
    The host's code plans memory and launches kernels, for the CPU and for GPUs alike. No
    artifact stores this dialect.
  }];
}

// The values are those of qdqrt::ServiceId.
def Host_Service : I32EnumAttr<"Service", "service of the runtime", [
    I32EnumAttrCase<"Input", 0, "input">,
    I32EnumAttrCase<"InputSize", 1, "input_size">,
    I32EnumAttrCase<"Weight", 2, "weight">,
    I32EnumAttrCase<"Buffer", 3, "buffer">,
    I32EnumAttrCase<"Arena", 4, "arena">,
    I32EnumAttrCase<"Output", 5, "output">,
    I32EnumAttrCase<"Launch", 6, "launch">,
    I32EnumAttrCase<"Scratch", 7, "scratch">,
    I32EnumAttrCase<"NextTask", 8, "next_task">,
    I32EnumAttrCase<"Fail", 9, "fail">,
    I32EnumAttrCase<"Reject", 10, "reject">,
    I32EnumAttrCase<"Fallback", 11, "fallback">,
    I32EnumAttrCase<"DeviceBuffer", 12, "device_buffer">,
    I32EnumAttrCase<"DeviceArena", 13, "device_arena">,
    I32EnumAttrCase<"Copy", 14, "copy">,
    I32EnumAttrCase<"LaunchGrid", 15, "launch_grid">,
    I32EnumAttrCase<"SpecificCapability", 16, "specific_capability">,
    I32EnumAttrCase<"HasBF16Dot", 17, "has_bf16_dot">,
    I32EnumAttrCase<"Call", 18, "call">,
    I32EnumAttrCase<"BodyArena", 19, "body_arena">,
    I32EnumAttrCase<"ClearedArena", 20, "cleared_arena">,
    I32EnumAttrCase<"Capacity", 21, "capacity">,
    I32EnumAttrCase<"LaterCapability", 22, "later_capability">,
    I32EnumAttrCase<"NumThreads", 23, "num_threads">,
    I32EnumAttrCase<"Allocate", 24, "allocate">,
    I32EnumAttrCase<"SharedScratch", 25, "shared_scratch">,
    I32EnumAttrCase<"FinishPhase", 26, "finish_phase">]> {
  let cppNamespace = "::mlir::qdq::host";
}

def Host_Word : AnyTypeOf<[AnySignlessInteger, Index, AnyFloat,
                          MemRefRankOf<[I8], [1]>]>;

def Host_ServiceOp : Op<Host_Dialect, "service",
    [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Calls the runtime";
  let description = [{
    `qdq/Runtime/ABI.h` lists the services and their words. The address of
    `symbol`, a kernel, a body or a message, goes before the operands.
    `qdq-host-lower-services` removes the op.

    Constraints:

    - (C1) `symbol` is defined.

    ```mlir
    %size = qdq_host.service input_size(%c0, %c1) : (index, index) -> index
    ```
  }];
  let arguments = (ins Host_Service:$service,
                       OptionalAttr<FlatSymbolRefAttr>:$symbol,
                       Variadic<Host_Word>:$words);
  let results = (outs Optional<Host_Word>:$result);
  let assemblyFormat = [{
    $service ($symbol^)? `(` $words `)` attr-dict `:`
    functional-type($words, results)
  }];
}

#endif // QDQ_CODEGEN_HOST_HOSTOPS_TD
