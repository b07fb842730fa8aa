// RUN: quant-opt %s --split-input-file --verify-diagnostics

!t = tensor<4x4xf32>

func.func @launch_c1_symbol(%x: !t, %n: index, %c: i1) {
  // expected-error @+1 {{refers to @launch_c1_symbol, which is no kernel}}
  %y = qdq_kernel.launch @launch_c1_symbol outs(%x : !t)
  return
}

// -----

!t = tensor<4x4xf32>

qdq_kernel.func private @copy(%x: !t, %out: !t) -> !t {
  %y = qdq_kernel.rows -> !t {
    %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
        ins(%x : !t) outs(%out : !t) attrs = {qdq_kernel.loops = array<i64: 0, 1>} {
    ^bb0(%a: f32, %b: f32):
      linalg.yield %a : f32
    } -> !t
    qdq_kernel.yield %0 : !t
  }
  qdq_kernel.yield %y : !t
}

func.func @launch_c1_types(%x: !t, %n: index, %c: i1) {
  // expected-error @+1 {{needs 'copy' to be '(tensor<4x4xf32>) -> tensor<4x4xf32>'}}
  %y = qdq_kernel.launch @copy outs(%x : !t)
  return
}

// -----

!t = tensor<4x4xf32>

qdq_kernel.func private @copy(%x: !t, %out: !t) -> !t {
  %y = qdq_kernel.rows -> !t {
    %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
        ins(%x : !t) outs(%out : !t) attrs = {qdq_kernel.loops = array<i64: 0, 1>} {
    ^bb0(%a: f32, %b: f32):
      linalg.yield %a : f32
    } -> !t
    qdq_kernel.yield %0 : !t
  }
  qdq_kernel.yield %y : !t
}

func.func @launch_c1_device(%x: !t, %n: index, %c: i1) {
  // expected-error @+1 {{is on another device than its kernel}}
  %y = qdq_kernel.launch @copy ins(%x : !t) outs(%x : !t) {qdq_kernel.gpu = #qdq.device<cuda:0>}
  return
}

// -----

!t = tensor<4x4xf32>

qdq_kernel.func private @copy(%x: !t, %out: !t) -> !t {
  %y = qdq_kernel.rows -> !t {
    %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
        ins(%x : !t) outs(%out : !t) attrs = {qdq_kernel.loops = array<i64: 0, 1>} {
    ^bb0(%a: f32, %b: f32):
      linalg.yield %a : f32
    } -> !t
    qdq_kernel.yield %0 : !t
  }
  qdq_kernel.yield %y : !t
}

func.func @launch_c2(%x: !t, %n: index, %c: i1) {
  // expected-error @+1 {{has to be in place for a scatter, and only then}}
  %y = qdq_kernel.launch @copy in_place ins(%x : !t) outs(%x : !t)
  return
}

// -----

!t = tensor<4x4xf32>

func.func private @body(%out: !t) -> !t attributes {qdq_kernel.body} {
  return %out : !t
}

func.func @repeat_c1(%x: !t, %n: index, %c: i1) {
  // expected-error @+1 {{needs 'body' to be '(index, tensor<4x4xf32>) -> tensor<4x4xf32>'}}
  %y = qdq_kernel.repeat @body count(%n : index) outs(%x : !t)
  return
}

// -----

!t = tensor<4x4xf32>

func.func private @body(%out: !t) -> !t attributes {qdq_kernel.body} {
  return %out : !t
}

func.func @branch_c1(%x: !t, %n: index, %c: i1) {
  // expected-error @+1 {{refers to @branch_c1, which is no body}}
  %y = qdq_kernel.branch if(%c : i1) @body else @branch_c1 outs(%x : !t)
  return
}

// -----

// expected-error @+1 {{has 'qdq_kernel.body', which is for a private function}}
func.func @public_body() attributes {qdq_kernel.body} {
  return
}

// -----

// expected-error @+1 {{has 'qdq_kernel.gpu', which has to be a CUDA device}}
func.func private @no_gpu() attributes {qdq_kernel.gpu = #qdq.device<cpu>}

// -----

// expected-error @+1 {{has 'qdq_kernel.loops', which needs an entry for each loop of a generic op}}
func.func private @no_member() attributes {qdq_kernel.loops = array<i64>}

// -----

// expected-error @+1 {{has 'qdq_kernel.stored', which is a unit attribute of generic ops}}
func.func private @no_generic() attributes {qdq_kernel.stored}

// -----

// expected-error @+1 {{has 'qdq_kernel.uniform', which is for a generic op that is a reduction}}
func.func private @no_reduction() attributes {qdq_kernel.uniform}

// -----

// expected-error @+1 {{has 'qdq_kernel.tile', which the dialect does not define}}
func.func private @unknown() attributes {qdq_kernel.tile}
