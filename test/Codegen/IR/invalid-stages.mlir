// RUN: quant-opt %s --split-input-file --verify-diagnostics

!t = tensor<4x4xf32>

// expected-error @+1 {{needs a destination for each result}}
qdq_kernel.func private @func_c1(%x: !t, %n: index) -> !t {
  %y = qdq_kernel.matmul f32 x f32 batch [] m [0] n 1 k [2] init(%x : !t, affine_map<(m, n, k) -> (m, n)>) -> !t
    lhs affine_map<(m, n, k) -> (m, k)> { qdq_kernel.yield %x : !t }
    rhs affine_map<(m, n, k) -> (n, k)> { qdq_kernel.yield %x : !t }
    epilogue { ^bb0(%acc: !t): qdq_kernel.yield %acc : !t }
  qdq_kernel.yield %y : !t
}

// -----

!t = tensor<4x4xf32>

// expected-error @+1 {{needs one stage, or several matmuls, but has 2 stages}}
qdq_kernel.func private @func_c2(%x: !t, %out: !t) -> !t {
  %first = qdq_kernel.rows -> !t {
    %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
        ins(%x : !t) outs(%out : !t) attrs = {qdq_kernel.loops = array<i64: 0, 1>} {
    ^bb0(%a: f32, %b: f32):
      linalg.yield %a : f32
    } -> !t
    qdq_kernel.yield %0 : !t
  }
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

// -----

!t = tensor<4x4xf32>

qdq_kernel.func private @matmul_c1(%x: !t, %out: !t) -> !t {
  // expected-error @+1 {{has to name each of its 3 loops once, and one as k}}
  %y = qdq_kernel.matmul f32 x f32 batch [] m [0] n 0 k [2] init(%out : !t, affine_map<(m, n, k) -> (m, n)>) -> !t
    lhs affine_map<(m, n, k) -> (m, k)> { qdq_kernel.yield %x : !t }
    rhs affine_map<(m, n, k) -> (n, k)> { qdq_kernel.yield %x : !t }
    epilogue { ^bb0(%acc: !t): qdq_kernel.yield %acc : !t }
  qdq_kernel.yield %y : !t
}

// -----

!t = tensor<4x4xf32>

qdq_kernel.func private @matmul_c2(%x: !t, %out: !t) -> !t {
  // expected-error @+1 {{needs a map from its 3 loops to the axes of 'tensor<4x4xf32>'}}
  %y = qdq_kernel.matmul f32 x f32 batch [] m [0] n 1 k [2] init(%out : !t, affine_map<(m, n, k) -> (m, n)>) -> !t
    lhs affine_map<(m, n, k) -> (k)> { qdq_kernel.yield %x : !t }
    rhs affine_map<(m, n, k) -> (n, k)> { qdq_kernel.yield %x : !t }
    epilogue { ^bb0(%acc: !t): qdq_kernel.yield %acc : !t }
  qdq_kernel.yield %y : !t
}

// -----

!t = tensor<4x4xf32>

qdq_kernel.func private @matmul_c3_types(%x: !t, %out: !t) -> !t {
  // expected-error @+1 {{cannot read 'f32' as 'si8'}}
  %y = qdq_kernel.matmul si8 x si8 batch [] m [0] n 1 k [2] init(%out : !t, affine_map<(m, n, k) -> (m, n)>) -> !t
    lhs affine_map<(m, n, k) -> (m, k)> { qdq_kernel.yield %x : !t }
    rhs affine_map<(m, n, k) -> (n, k)> { qdq_kernel.yield %x : !t }
    epilogue { ^bb0(%acc: !t): qdq_kernel.yield %acc : !t }
  qdq_kernel.yield %y : !t
}

// -----

!t = tensor<4x4xf32>

qdq_kernel.func private @matmul_c3_zero_point(%x: !t, %z: i32, %out: !t) -> !t {
  // expected-error @+1 {{has zero points or group scales for floats}}
  %y = qdq_kernel.matmul f32 x f32 batch [] m [0] n 1 k [2] init(%out : !t, affine_map<(m, n, k) -> (m, n)>)
    lhs_zero_point(%z : i32, affine_map<(m, n, k) -> ()>) -> !t
    lhs affine_map<(m, n, k) -> (m, k)> { qdq_kernel.yield %x : !t }
    rhs affine_map<(m, n, k) -> (n, k)> { qdq_kernel.yield %x : !t }
    epilogue { ^bb0(%acc: !t): qdq_kernel.yield %acc : !t }
  qdq_kernel.yield %y : !t
}

// -----

!t = tensor<4x4xf32>

qdq_kernel.func private @matmul_c4(%x: !t, %out: !t) -> !t {
  // expected-error @+1 {{has an lhs that varies along n}}
  %y = qdq_kernel.matmul f32 x f32 batch [] m [0] n 1 k [2] init(%out : !t, affine_map<(m, n, k) -> (m, n)>) -> !t
    lhs affine_map<(m, n, k) -> (n, k)> { qdq_kernel.yield %x : !t }
    rhs affine_map<(m, n, k) -> (n, k)> { qdq_kernel.yield %x : !t }
    epilogue { ^bb0(%acc: !t): qdq_kernel.yield %acc : !t }
  qdq_kernel.yield %y : !t
}

// -----

!t = tensor<4x4xf32>

qdq_kernel.func private @matmul_c5(%x: !t, %out: !t) -> !t {
  // expected-error @+1 {{needs an epilogue that takes 'tensor<4x4xf32>'}}
  %y = qdq_kernel.matmul f32 x f32 batch [] m [0] n 1 k [2] init(%out : !t, affine_map<(m, n, k) -> (m, n)>) -> !t
    lhs affine_map<(m, n, k) -> (m, k)> { qdq_kernel.yield %x : !t }
    rhs affine_map<(m, n, k) -> (n, k)> { qdq_kernel.yield %x : !t }
    epilogue { ^bb0(%acc: !t, %more: !t): qdq_kernel.yield %acc : !t }
  qdq_kernel.yield %y : !t
}

// -----

!t = tensor<4x4xf32>

qdq_kernel.func private @matmul_c6(%x: !t, %out: !t) -> !t {
  // expected-error @+1 {{needs a packed rhs for group scales or several k loops}}
  %y = qdq_kernel.matmul f32 x f32 batch [] m [] n 1 k [0, 2] init(%out : !t, affine_map<(m, n, k) -> (0, n)>) -> !t
    lhs affine_map<(m, n, k) -> (m, k)> { qdq_kernel.yield %x : !t }
    rhs affine_map<(m, n, k) -> (n, k)> { qdq_kernel.yield %x : !t }
    epilogue { ^bb0(%acc: !t): qdq_kernel.yield %acc : !t }
  qdq_kernel.yield %y : !t
}

// -----

!t = tensor<4x4xf32>

qdq_kernel.func private @rows_c1(%x: !t, %out: !t) -> !t {
  // expected-error @+1 {{needs a member}}
  %y = qdq_kernel.rows -> !t { qdq_kernel.yield %x : !t }
  qdq_kernel.yield %y : !t
}

// -----

!t = tensor<4x4xf32>

qdq_kernel.func private @rows_c2_loops(%x: !t, %out: !t) -> !t {
  %y = qdq_kernel.rows -> !t {
    // expected-error @+1 {{names loop 2, but its stage has 2}}
    %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
        ins(%x : !t) outs(%out : !t) attrs = {qdq_kernel.loops = array<i64: 0, 2>} {
    ^bb0(%a: f32, %b: f32):
      linalg.yield %a : f32
    } -> !t
    qdq_kernel.yield %0 : !t
  }
  qdq_kernel.yield %y : !t
}

// -----

!t = tensor<4x4xf32>

qdq_kernel.func private @rows_c2_reduction(%x: !t, %out: !t) -> !t {
  %y = qdq_kernel.rows -> !t {
    // expected-error @+1 {{is a reduction that its stage cannot hold}}
    %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, 0)>], iterator_types = ["parallel", "reduction"]}
        ins(%x : !t) outs(%out : !t) attrs = {qdq_kernel.loops = array<i64: 0, 1>} {
    ^bb0(%a: f32, %b: f32):
      %d = arith.subf %b, %a : f32
      linalg.yield %d : f32
    } -> !t
    qdq_kernel.yield %0 : !t
  }
  qdq_kernel.yield %y : !t
}

// -----

!t = tensor<4x4xf32>

qdq_kernel.func private @attention_c1(%x: !t, %out: !t) -> !t {
  // expected-error @+1 {{has to hold a matmul, rows and a matmul}}
  %y = qdq_kernel.attention kv_group 1 -> !t {
    %mixed = qdq_kernel.matmul f32 x f32 batch [] m [0] n 1 k [2] init(%out : !t, affine_map<(m, n, k) -> (m, n)>) -> !t
      lhs affine_map<(m, n, k) -> (m, k)> { qdq_kernel.yield %x : !t }
      rhs affine_map<(m, n, k) -> (n, k)> { qdq_kernel.yield %x : !t }
      epilogue { ^bb0(%acc: !t): qdq_kernel.yield %acc : !t }
    qdq_kernel.yield %mixed : !t
  }
  qdq_kernel.yield %y : !t
}

// -----

!t = tensor<4x4xf32>

qdq_kernel.func private @attention_c2(%x: !t, %out: !t) -> !t {
  // expected-error @+1 {{has to multiply a result of its rows by the values}}
  %y = qdq_kernel.attention kv_group 1 -> !t {
    %scores = qdq_kernel.matmul f32 x f32 batch [] m [0] n 1 k [2] init(%out : !t, affine_map<(m, n, k) -> (m, n)>) -> !t
      lhs affine_map<(m, n, k) -> (m, k)> { qdq_kernel.yield %x : !t }
      rhs affine_map<(m, n, k) -> (n, k)> { qdq_kernel.yield %x : !t }
      epilogue { ^bb0(%acc: !t): qdq_kernel.yield %acc : !t }
    %weights = qdq_kernel.rows -> !t {
      %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
          ins(%scores : !t) outs(%out : !t) attrs = {qdq_kernel.loops = array<i64: 0, 1>} {
      ^bb0(%a: f32, %b: f32):
        linalg.yield %a : f32
      } -> !t
      qdq_kernel.yield %0 : !t
    }
    %mixed = qdq_kernel.matmul f32 x f32 batch [] m [0] n 1 k [2] init(%out : !t, affine_map<(m, n, k) -> (m, n)>) -> !t
      lhs affine_map<(m, n, k) -> (m, k)> { qdq_kernel.yield %scores : !t }
      rhs affine_map<(m, n, k) -> (n, k)> { qdq_kernel.yield %x : !t }
      epilogue { ^bb0(%acc: !t): qdq_kernel.yield %acc : !t }
    qdq_kernel.yield %mixed : !t
  }
  qdq_kernel.yield %y : !t
}

// -----

!t = tensor<4x4xf32>

qdq_kernel.func private @attention_c3(%x: !t, %out: !t) -> !t {
  // expected-error @+1 {{needs the same heads and queries as the first loops}}
  %y = qdq_kernel.attention kv_group 1 -> !t {
    %scores = qdq_kernel.matmul f32 x f32 batch [] m [1] n 0 k [2] init(%out : !t, affine_map<(m, n, k) -> (m, n)>) -> !t
      lhs affine_map<(m, n, k) -> (n, k)> { qdq_kernel.yield %x : !t }
      rhs affine_map<(m, n, k) -> (m, k)> { qdq_kernel.yield %x : !t }
      epilogue { ^bb0(%acc: !t): qdq_kernel.yield %acc : !t }
    %weights = qdq_kernel.rows -> !t {
      %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
          ins(%scores : !t) outs(%out : !t) attrs = {qdq_kernel.loops = array<i64: 0, 1>} {
      ^bb0(%a: f32, %b: f32):
        linalg.yield %a : f32
      } -> !t
      qdq_kernel.yield %0 : !t
    }
    %mixed = qdq_kernel.matmul f32 x f32 batch [] m [0] n 1 k [2] init(%out : !t, affine_map<(m, n, k) -> (m, n)>) -> !t
      lhs affine_map<(m, n, k) -> (m, k)> { qdq_kernel.yield %weights : !t }
      rhs affine_map<(m, n, k) -> (n, k)> { qdq_kernel.yield %x : !t }
      epilogue { ^bb0(%acc: !t): qdq_kernel.yield %acc : !t }
    qdq_kernel.yield %mixed : !t
  }
  qdq_kernel.yield %y : !t
}

// -----

!t = tensor<4x4xf32>

qdq_kernel.func private @attention_c4(%x: !t, %out: !t) -> !t {
  // expected-error @+1 {{has groups of 2 heads, but its keys and values repeat for 1}}
  %y = qdq_kernel.attention kv_group 2 -> !t {
    %scores = qdq_kernel.matmul f32 x f32 batch [] m [0] n 1 k [2] init(%out : !t, affine_map<(m, n, k) -> (m, n)>) -> !t
      lhs affine_map<(m, n, k) -> (m, k)> { qdq_kernel.yield %x : !t }
      rhs affine_map<(m, n, k) -> (n, k)> { qdq_kernel.yield %x : !t }
      epilogue { ^bb0(%acc: !t): qdq_kernel.yield %acc : !t }
    %weights = qdq_kernel.rows -> !t {
      %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
          ins(%scores : !t) outs(%out : !t) attrs = {qdq_kernel.loops = array<i64: 0, 1>} {
      ^bb0(%a: f32, %b: f32):
        linalg.yield %a : f32
      } -> !t
      qdq_kernel.yield %0 : !t
    }
    %mixed = qdq_kernel.matmul f32 x f32 batch [] m [0] n 1 k [2] init(%out : !t, affine_map<(m, n, k) -> (m, n)>) -> !t
      lhs affine_map<(m, n, k) -> (m, k)> { qdq_kernel.yield %weights : !t }
      rhs affine_map<(m, n, k) -> (n, k)> { qdq_kernel.yield %x : !t }
      epilogue { ^bb0(%acc: !t): qdq_kernel.yield %acc : !t }
    qdq_kernel.yield %mixed : !t
  }
  qdq_kernel.yield %y : !t
}

// -----

!t = tensor<4x4xf32>

qdq_kernel.func private @pack_c1(%x: !t, %out: !t) -> !t {
  // expected-error @+1 {{needs one member, which copies a matrix to a layout}}
  %y = qdq_kernel.pack -> !t {
    %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
        ins(%x : !t) outs(%out : !t) attrs = {qdq_kernel.loops = array<i64: 0, 1>} {
    ^bb0(%a: f32, %b: f32):
      linalg.yield %a : f32
    } -> !t
    qdq_kernel.yield %0 : !t
  }
  qdq_kernel.yield %y : !t
}

// -----

!t = tensor<4x4xf32>

qdq_kernel.func private @scatter_c1(%x: !t, %out: !t) -> !t {
  // expected-error @+1 {{has to yield a nest of loops that updates the kernel's destination}}
  %y = qdq_kernel.scatter -> !t { qdq_kernel.yield %out : !t }
  qdq_kernel.yield %y : !t
}

// -----

func.func @exchange_c1(%x: f32) -> f32 {
  // expected-error @+1 {{has to be directly in an elementwise linalg.generic}}
  %y = qdq_kernel.exchange %x by 1 : f32
  return %y : f32
}

// -----

func.func @exchange_c2(%x: tensor<12xf32>) -> tensor<12xf32> {
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]} outs(%x : tensor<12xf32>) {
  ^bb0(%a: f32):
    // expected-error @+1 {{needs a last loop whose static length is a multiple of 8}}
    %b = qdq_kernel.exchange %a by 4 : f32
    linalg.yield %b : f32
  } -> tensor<12xf32>
  return %y : tensor<12xf32>
}
