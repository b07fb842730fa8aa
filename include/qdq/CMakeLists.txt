qdq_tablegen(Dialect/QDQ/IR/FormatInterface.td
  FormatInterface.h.inc -gen-attr-interface-decls
  FormatInterface.cpp.inc -gen-attr-interface-defs)
qdq_tablegen(Dialect/QDQ/IR/QDQOps.td
  QDQDialect.h.inc "-gen-dialect-decls -dialect=qdq"
  QDQDialect.cpp.inc "-gen-dialect-defs -dialect=qdq"
  QDQEnums.h.inc -gen-enum-decls
  QDQEnums.cpp.inc -gen-enum-defs
  QDQAttrs.h.inc "-gen-attrdef-decls -attrdefs-dialect=qdq"
  QDQAttrs.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=qdq"
  QDQOps.h.inc -gen-op-decls
  QDQOps.cpp.inc -gen-op-defs
  qdq-dialect.md "-gen-dialect-doc -dialect=qdq")
qdq_tablegen(Dialect/QDQ/Transforms/Passes.td
  Passes.h.inc "-gen-pass-decls -name QDQTransforms"
  quantization-passes.md -gen-pass-doc)
qdq_tablegen(Dialect/Aten/AtenOps.td
  AtenDialect.h.inc "-gen-dialect-decls -dialect=aten"
  AtenDialect.cpp.inc "-gen-dialect-defs -dialect=aten"
  AtenOps.h.inc -gen-op-decls
  AtenOps.cpp.inc -gen-op-defs
  aten-dialect.md "-gen-dialect-doc -dialect=aten")
qdq_tablegen(Interfaces/Roles.td
  Roles.h.inc -gen-op-interface-decls
  Roles.cpp.inc -gen-op-interface-defs
  roles.md -gen-op-interface-docs)
qdq_tablegen(Conversion/Passes.td
  Passes.h.inc "-gen-pass-decls -name QDQConversion"
  conversion-passes.md -gen-pass-doc)
qdq_tablegen(Codegen/IR/KernelBase.td
  KernelInterfaces.h.inc -gen-attr-interface-decls
  KernelInterfaces.cpp.inc -gen-attr-interface-defs)
qdq_tablegen(Codegen/IR/KernelOps.td
  KernelDialect.h.inc "-gen-dialect-decls -dialect=qdq_kernel"
  KernelDialect.cpp.inc "-gen-dialect-defs -dialect=qdq_kernel"
  KernelConfigs.h.inc "-gen-attrdef-decls -attrdefs-dialect=qdq_kernel"
  KernelConfigs.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=qdq_kernel"
  KernelOps.h.inc -gen-op-decls
  KernelOps.cpp.inc -gen-op-defs
  kernel-dialect.md "-gen-dialect-doc -dialect=qdq_kernel")
qdq_tablegen(Codegen/Host/HostOps.td
  HostDialect.h.inc "-gen-dialect-decls -dialect=qdq_host"
  HostDialect.cpp.inc "-gen-dialect-defs -dialect=qdq_host"
  HostEnums.h.inc -gen-enum-decls
  HostEnums.cpp.inc -gen-enum-defs
  HostOps.h.inc -gen-op-decls
  HostOps.cpp.inc -gen-op-defs
  host-dialect.md "-gen-dialect-doc -dialect=qdq_host")
qdq_tablegen(Codegen/Host/Passes.td
  Passes.h.inc "-gen-pass-decls -name QDQHost"
  host-passes.md -gen-pass-doc)
qdq_tablegen(Codegen/Transforms/Passes.td
  Passes.h.inc "-gen-pass-decls -name QDQCodegen"
  codegen-passes.md -gen-pass-doc)
qdq_tablegen(Codegen/CPU/CPUOps.td
  CPUDialect.h.inc "-gen-dialect-decls -dialect=qdq_cpu"
  CPUDialect.cpp.inc "-gen-dialect-defs -dialect=qdq_cpu"
  CPUAttrs.h.inc "-gen-attrdef-decls -attrdefs-dialect=qdq_cpu"
  CPUAttrs.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=qdq_cpu"
  CPUOps.h.inc -gen-op-decls
  CPUOps.cpp.inc -gen-op-defs
  cpu-dialect.md "-gen-dialect-doc -dialect=qdq_cpu")
qdq_tablegen(Codegen/CPU/Passes.td
  Passes.h.inc "-gen-pass-decls -name QDQCPU"
  cpu-passes.md -gen-pass-doc)
qdq_tablegen(Codegen/CUDA/Passes.td
  Passes.h.inc "-gen-pass-decls -name QDQCUDA"
  cuda-passes.md -gen-pass-doc)
qdq_tablegen(Calibration/Passes.td
  Passes.h.inc "-gen-pass-decls -name QDQCalibration"
  calibration-passes.md -gen-pass-doc)
qdq_tablegen(Compiler/Passes.td
  Passes.h.inc "-gen-pass-decls -name QDQCompiler"
  compiler-passes.md -gen-pass-doc)

# The pages are checked in; test/Docs/reference.test catches a stale one.
add_custom_target(update-reference
  COMMAND ${CMAKE_COMMAND} -E copy_directory
    ${PROJECT_BINARY_DIR}/reference ${PROJECT_SOURCE_DIR}/docs/reference
  DEPENDS qdq-reference)
