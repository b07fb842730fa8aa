"""qdq-autocast against PyTorch's own, operator by operator. CUDA is fake tensors."""

import contextlib
import itertools
import re

import pytest
import torch
import torch.nn.functional as F
from helpers import ROOT, Function, tool
from test_core_operators import CORE_FAMILIES
from test_operators import FAMILIES
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from qdq._torch import trace_autocast

aten = torch.ops.aten
NAMES = {torch.float64: "f64", torch.float32: "f32", torch.bfloat16: "bf16", torch.float16: "f16"}
DEVICES = ["cpu", "cuda"]

# The policy is that of PyTorch 2.14. Older releases have the first two, have another policy for
# the third, and may not export the last with constant classes.
NOT_COMPARED = {"cholesky", "qr", "rms_norm", "one_hot"} if torch.__version__ < "2.14" else set()


def get_floats(tree):
    return [t for t in tree_leaves(tree) if isinstance(t, torch.Tensor) and t.is_floating_point()]


def get_target(operator):
    return str(operator).removeprefix("aten.").removesuffix(".default")


# Which inputs are cast, for every operator that PyTorch has.


class FirstCall(TorchDispatchMode):
    """Stops at what autocast hands on, and notes its dtypes."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "prim" or operator.overloadpacket in (aten.to, aten._to_copy):
            return operator(*args, **(kwargs or {}))
        # Some operators are told to compute in f32, in place of a cast.
        is_told = torch.float32 in [
            a for a in tree_leaves((args, kwargs)) if type(a) is torch.dtype
        ]
        self.dtypes = {"f32"} if is_told else {NAMES[t.dtype] for t in get_floats((args, kwargs))}
        raise StopIteration


def make_arguments(operator, dtypes, device):
    """Return any arguments that fit the schema, with tensors of `dtypes` in turn."""
    dtypes = itertools.cycle(dtypes)

    def make(kind):
        if isinstance(kind, torch.OptionalType):
            return None
        if isinstance(kind, torch.ListType):
            return [make(kind.getElementType()) for _ in range(2)]
        if isinstance(kind, torch.TensorType):
            return torch.empty(2, 2, dtype=next(dtypes), device=device)
        return {"bool": False, "str": "ij,jk"}.get(str(kind), 1)

    required = [each for each in operator._schema.arguments if not each.has_default_value()]
    return {each.name: make(each.type) for each in required}


def is_registered(operator, device):
    return operator.has_kernel_for_dispatch_key(f"Autocast{device.upper()}")


def is_composite(operator):
    return operator.has_kernel_for_dispatch_key("CompositeImplicitAutograd")


def find_pytorch_policy(operator, device):
    if not is_registered(operator, device):
        return "none"
    seen = []
    for dtypes in ([torch.float32], [torch.bfloat16], [torch.float32, torch.bfloat16]):
        with FakeTensorMode(), torch.inference_mode(), trace_autocast(torch.bfloat16):
            arguments = make_arguments(operator, dtypes, device)
            with contextlib.suppress(StopIteration), FirstCall() as call:
                operator(**arguments)
        seen.append(call.dtypes)
    return classify(*seen)


def classify(of_f32, of_bf16, of_both):
    if of_f32 == {"bf16"}:
        return "lower"
    if of_bf16 == {"f32"}:
        return "f32"
    return "promote" if of_both == {"f32"} else "none"


def find_qdq_policies(operators, device, folder):
    lines = [
        f'aten.call "{get_target(operator)}"(a = %{a}, b = %{b}) '
        f": (tensor<2x{a}>, tensor<2x{b}>) -> ()"
        for operator in operators
        for a, b in [("f32", "f32"), ("bf16", "bf16"), ("f32", "bf16")]
    ]
    body = "\n".join(lines)
    source = folder / "calls.mlir"
    source.write_text(
        f"func.func @f(%f32: tensor<2xf32>, %bf16: tensor<2xbf16>) {{\n{body}\nreturn}}"
    )
    text = tool("quant-opt", source, f"--qdq-place=device={device}", "--qdq-autocast=repair=false")
    seen = [set(pair) for pair in re.findall(r"\(tensor<2x(\w+)>, tensor<2x(\w+)>\) -> \(", text)]
    return [classify(*seen[start : start + 3]) for start in range(0, len(seen), 3)]


@pytest.mark.parametrize("device", DEVICES)
def test_policy_of_every_operator(device, tmp_path):
    # On CUDA, the first is refused under autocast, and the second needs cuDNN to get that far.
    unprobed = {"aten::binary_cross_entropy", "aten::_cudnn_rnn"} if device == "cuda" else set()
    operators = []
    for name in sorted(set(torch._C._dispatch_get_all_op_names()) - unprobed):
        if name.startswith("aten::"):
            packet, _, overload = name.removeprefix("aten::").partition(".")
            operators.append(getattr(getattr(aten, packet), overload or "default"))
    operators = [each for each in operators if get_target(each) not in NOT_COMPARED]
    # Older releases also take axes by name, which cannot be exported.
    operators = [each for each in operators if not re.search("(?i)name", each._overloadname)]
    # One that is made of others has their policies, which only running it shows.
    operators = [
        each for each in operators if is_registered(each, device) or not is_composite(each)
    ]
    expected = {get_target(each): find_pytorch_policy(each, device) for each in operators}
    assert set(expected.values()) == {"lower", "f32", "promote", "none"}
    found = find_qdq_policies(operators, device, tmp_path)
    assert dict(zip(expected, found, strict=True)) == expected


# The dtypes of the results, for every operator with a lowering, and more.


def other_operators(x, y):
    row, square, scalar = x[0, 0], x[0, :6], x.sum()
    ids, mask = torch.zeros(2, 7, 6, dtype=torch.int64), x > 0
    channels = y[0, :, 0].abs()
    for rank in (1, 2, 3):
        image, kernel = x.view(2, 7, *[1] * (rank - 1), 6), y[..., 0].view(2, 7, *[1] * rank)
        getattr(F, f"conv{rank}d")(image, kernel, row[:2])
        getattr(F, f"conv{rank}d")(image, kernel, padding="same")
        getattr(F, f"conv_transpose{rank}d")(image, kernel.transpose(0, 1))
    convolution = (x, y[..., :1], None, [1], [0], [1], False, [0], 1)
    statistics = (x, channels, channels, channels, channels)
    aten.convolution(*convolution), aten._convolution(*convolution, False, False, False, False)
    F.batch_norm(*statistics), aten.native_batch_norm(*statistics, False, 0.1, 1e-5)
    aten._native_batch_norm_legit_no_training(*statistics, 0.1, 1e-5)
    aten._native_batch_norm_legit(x, channels, channels, True, 0.1, 1e-5)
    F.group_norm(x, 7, channels, channels), aten.native_layer_norm(x, [6], row, row, 1e-5)
    aten._softmax(x, 1, False), aten._log_softmax(x, 1, False), aten._safe_softmax(x, 1)
    x.softmax(1, torch.float32), x.sum(1, dtype=torch.float32), x.to(y), aten._to_copy(x)
    x * scalar, scalar * scalar, torch.where(mask, x, scalar), x.masked_fill(mask, scalar)
    aten.slice_scatter(x, y), aten.select_scatter(x, y[0], 0, 0), aten.copy(x, y), aten.fill(x, 1)
    x.expand_as(y), x.reshape_as(y), x.view_as(y), square.mm(square)
    x.cumsum(1), x.prod(1), x.var(1), x.norm(), x.sort(), x.topk(2), x.argmax(), x.flip(0)
    x.lerp(y, 0.5), x.addcmul(y, y), x.atan2(y), x.scatter(2, ids, y), x.scatter_add(2, ids, y)
    x.index_add(0, ids[:, 0, 0], y), x.index_copy(0, ids[:, 0, 0], y), torch.bucketize(x, row)
    x.index_reduce(0, ids[:, 0, 0], y, "amax")
    x.index_put((ids[:, 0, 0],), y), torch.outer(row, row), torch.tensordot(square, square)
    torch.einsum("ij,jk->ik", square, square), torch.einsum("i,j->ij", row, row)
    F.softplus(x), F.prelu(x, channels), F.mse_loss(x, y), F.cross_entropy(x, ids[:, 0])
    F.max_pool1d(x, 2), F.avg_pool1d(x, 2), F.interpolate(x, 9), F.pad(x, (1, 1)), F.normalize(x)
    torch.linalg.matmul(square, square), torch.linalg.multi_dot([square] * 2), square.inner(square)
    torch.tensordot(square, square, 1), row.inner(row)
    x.arccos(), x.arcsin(), torch.linalg.norm(x), F.pairwise_distance(x, y), torch.trapezoid(x)
    torch.special.expm1(x), torch.special.softmax(x, 1), F.nll_loss(x, ids[:, 0])
    F.interpolate(x[None], 9, mode="bilinear"), F.interpolate(x[None], 9, mode="bicubic")
    aten.gru_cell(square, square, square.repeat(3, 1), square.repeat(3, 1))
    aten.rnn_tanh_cell(square, square, square, square)


def other_spellings(x, y):
    mask = x > 0
    aten._unsafe_view(x, [-1]), aten.alias(x), aten.detach(x), aten.numpy_T(x[0]), aten.zero(x)
    aten.contiguous(x.mT), aten.lift_fresh_copy(x), aten.split.Tensor(x, 1), torch.concat([x, y])
    x.broadcast_to(2, 2, 7, 6), x.clamp_max(1), x.clip(0, 1), x.logical_xor(y)
    mask.bitwise_and(mask), mask.bitwise_or(mask), mask.bitwise_xor(mask)
    torch.empty(2), torch.empty_like(x), torch.ones_like(x), torch.scalar_tensor(1.0)
    x.new_empty(2), x.new_full((2,), 1), x.new_zeros(2)


class Recorder(TorchDispatchMode):
    """Keeps one call for each operator and each pattern of ranks."""

    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        call, result = (args, kwargs or {}), operator(*args, **(kwargs or {}))
        if not operator._schema.is_mutable and operator is not aten.lift_fresh.default:
            has_dtype = any(type(each) is torch.dtype for each in tree_leaves(call))
            rank = min(tree_leaves(result)[0].dim(), 1)
            texts = [each for each in args if isinstance(each, str)]
            pattern = tuple(t.dim() == 0 for t in get_floats(call))
            self.calls.setdefault((operator, pattern, has_dtype, rank, *texts), call)
        return result


def replace_floats(call, pattern, replace):
    """Apply `replace` to the float tensors of `call` that `pattern` marks."""
    marks = iter(pattern)
    return tree_map_only(
        torch.Tensor, lambda t: replace(t) if t.is_floating_point() and next(marks) else t, call
    )


@pytest.fixture(scope="module")
def cases():
    """Each call, with each of its f32 inputs, all of them or none in the autocast dtype."""
    torch.manual_seed(0)
    x, y = torch.randn(2, 2, 7, 6)
    with torch.inference_mode(), Recorder() as recorder:
        for family in [*FAMILIES, *CORE_FAMILIES, other_operators, other_spellings]:
            family(x, y)
    found = []
    for (operator, ranks, *_), call in recorder.calls.items():
        if get_target(operator) in NOT_COMPARED:
            continue
        call = tree_map_only(torch.Tensor, torch.clone, call)
        count = len(ranks)
        patterns = {(False,) * count, (True,) * count}
        patterns |= {tuple(i == j for j in range(count)) for i in range(count)}
        if all(t.dtype == torch.float32 for t in get_floats(call)):
            found += [(operator, call, pattern) for pattern in sorted(patterns)]
    return found


@pytest.fixture(scope="module")
def imported(cases, tmp_path_factory):
    """All cases in f32. A prelu stands before each input that autocast is to narrow."""

    def run_all(slope):
        results = []
        for operator, call, pattern in cases:
            args, kwargs = replace_floats(call, pattern, lambda t: aten.prelu(t, slope))
            results.append(tree_leaves(operator(*args, **kwargs))[0])
        return results

    folder = tmp_path_factory.mktemp("policy")
    with torch.no_grad():
        program = torch.export.export(Function(run_all), (torch.ones(1),))
    torch.export.save(program, folder / "m.pt2")
    tool("quant-import", folder / "m.pt2", "-o", folder / "m.mlir")
    return folder / "m.mlir"


def find_pytorch_dtype(operator, call, pattern, device, dtype):
    """Return None if PyTorch refuses the call."""
    with FakeTensorMode() if device == "cuda" else contextlib.nullcontext():
        if device == "cuda":
            call = tree_map_only(torch.device, lambda _: torch.device(device), call)
            call = tree_map_only(
                torch.Tensor, lambda t: torch.empty(t.shape, dtype=t.dtype, device=device), call
            )
        args, kwargs = replace_floats(call, pattern, lambda t: t.to(dtype))
        with contextlib.suppress(RuntimeError, AssertionError), trace_autocast(dtype):
            return NAMES.get(tree_leaves(operator(*args, **kwargs))[0].dtype, "no float")
    return None


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_result_dtypes(cases, imported, device, dtype):
    passes = [f"--qdq-place=device={device}", f"--qdq-autocast=dtype={NAMES[dtype]}"]
    text = tool("quant-opt", imported, *passes, "--qdq-verify-dtypes")
    types = re.findall(r"tensor<(?:\d+x)*(\w+)>", re.search(r"\n +return .* : (.*)", text)[1])
    wrong, compared = [], set()
    # The fake forms of these take mixed dtypes, which the real kernels refuse.
    unchecked = {"_cdist_forward", "_embedding_bag", "embedding_bag.padding_idx"}
    unchecked |= {"grid_sampler_2d", "grid_sampler_3d", "native_group_norm"}
    unchecked |= {"index_add", "index_copy", "index_reduce"}
    for (operator, call, pattern), found in zip(cases, types, strict=True):
        if device == "cuda" and get_target(operator) in unchecked and len(set(pattern)) > 1:
            continue
        if expected := find_pytorch_dtype(operator, call, pattern, device, dtype):
            compared.add(operator)
            if expected != (found if found in NAMES.values() else "no float"):
                wrong.append((get_target(operator), pattern, found, expected))
    assert wrong == []
    # Their CUDA kernels have no fake form, the second's in older releases.
    unfaked = {aten.gru_cell.default, *([aten._convolution.default] if NOT_COMPARED else [])}
    assert {operator for operator, _, _ in cases} - compared <= unfaked


def test_faults_are_what_the_cpu_kernels_refuse(cases, imported, tmp_path):
    # Without the locations, so that an error names its line in the IR.
    text = tool("quant-opt", imported, "--qdq-autocast=repair=false")
    # With this mark, the verifier would also take what only CUDA does.
    text = text.replace("qdq.autocast_dtype = bf16", "")
    (tmp_path / "cast.mlir").write_text(text)
    errors = tool("quant-opt", tmp_path / "cast.mlir", "--qdq-verify-dtypes", fails=True)
    lines = text.splitlines()
    faulty = {
        re.search(r"%\d+", lines[int(n) - 1])[0] for n in re.findall(r":(\d+):\d+: error", errors)
    }
    results = re.findall(r"%\w+", re.search(r"\n +return (.*) :", text)[1])
    disputed = [
        (get_target(case[0]), case[2], result in faulty)
        for case, result in zip(cases, results, strict=True)
        if (result in faulty) != (find_pytorch_dtype(*case, "cpu", torch.bfloat16) is None)
    ]
    # These compare their inputs before autocast gets to them. QDQ casts them all the same.
    lenient = {"inner", "linalg_multi_dot", "tensordot"}
    # These have no 16-bit kernel on the CPU. QDQ computes them in f32.
    lenient |= {"_cdist_forward", "_pdist_forward", "pdist"}
    lenient |= {"_upsample_bicubic2d_aa.vec", "_upsample_bilinear2d_aa.vec"}
    # PyTorch overlooks a running mean of another dtype, though not a variance.
    disputed.remove(("instance_norm", (False, True, False), True))
    assert [each for each in disputed if each[0] not in lenient or each[2]] == []


def test_every_lowered_operator_is_compared(cases):
    sources = "".join(p.read_text() for p in (ROOT / "lib/Conversion/AtenToLinalg").glob("*.cpp"))
    lists = re.findall(r'table\.add\(((?:\s*"[^"]*")+)', sources)
    lowered = {name.split(".")[0] for each in lists for name in each.replace('"', " ").split()}
    assert len(lowered) > 100
    assert (
        lowered - {get_target(operator).split(".")[0] for operator, _, _ in cases}
        == NOT_COMPARED & lowered
    )
