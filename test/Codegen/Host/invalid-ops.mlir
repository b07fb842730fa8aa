// RUN: quant-opt %s --verify-diagnostics

func.func @service_c1() {
  // expected-error @+1 {{refers to @kernel, which is not defined}}
  qdq_host.service launch @kernel() : () -> ()
  return
}
