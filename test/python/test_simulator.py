"""The simulator runs what nvcc makes of CUDA C++, CUB and CuTe, and refuses what it should.

With QDQ_CUDA_DRIVER=libcuda.so.1, the tests of results run on a GPU instead.
"""

import ctypes
import json
import math
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from fractions import Fraction

import numpy as np
import pytest
import torch
from cuda_driver import SIMULATED, Driver, DriverError

HEADER = ".version 8.0\n.target sm_80\n.address_size 64\n"


@pytest.fixture
def cu():
    driver = Driver()
    driver.select(0)
    return driver


@pytest.fixture
def stats(tmp_path, monkeypatch):
    """Returns the lines so far that have a key."""
    path = tmp_path / "stats.jsonl"
    path.touch()
    monkeypatch.setenv("QDQ_SIM_STATS", str(path))
    return lambda key: [x for x in map(json.loads, path.read_text().splitlines()) if key in x]


def ints(count):
    return np.arange(count, dtype=np.int32)


def sample(dtype, seed, count=3000):
    """Arbitrary bits, ordinary numbers with many ties, and the edges of the type."""
    random = np.random.default_rng(seed)
    values = np.frombuffer(random.bytes(count * np.dtype(dtype).itemsize), dtype).copy()
    if values.dtype.kind == "f":
        tiny = np.finfo(dtype).smallest_subnormal
        edges = np.array([0, -0.0, np.inf, -np.inf, np.nan, tiny, 65504, 1], dtype)
        values[::2] = random.integers(-2000, 2000, count // 2) / 8
    else:
        edges = np.array([0, 1, np.iinfo(dtype).max, np.iinfo(dtype).min + 1], dtype)
    values[:300] = random.choice(edges, 300)
    return values


def each(function, dtype):
    """Applies a function of Python's own numbers."""
    return lambda *arrays: np.array(list(map(function, *(a.tolist() for a in arrays))), dtype)


def exact_fma(digits, min_exponent, max_exponent, rounding=round):
    def fma(a, b, c):
        if not math.isfinite(a * b + c):
            return a * b + c
        if not (exact := Fraction(a) * Fraction(b) + Fraction(c)):
            return a * b + c if rounding is round else -(-a * b - c)
        step = Fraction(2) ** (max(math.frexp(exact)[1] - 1, min_exponent) + 1 - digits)
        result = math.copysign(rounding(exact / step) * step, exact)
        largest = (2 - 2.0 ** (1 - digits)) * 2.0**max_exponent
        result = result if rounding is round else min(result, largest)
        return result if abs(result) <= largest else result * math.inf

    return each(fma, np.float32)


def to_bfloat(values):
    return torch.from_numpy(values).bfloat16().view(torch.uint16).numpy()


def from_bfloat(bits):
    return (bits.astype(np.uint32) << 16).view(np.float32)


def saturate(values, dtype):
    limits = np.iinfo(dtype)
    return np.nan_to_num(values.astype(float)).clip(limits.min, limits.max).astype(dtype)


def pick(a, b, c):
    def order(x):
        return x, math.copysign(1, x)

    low = min((x for x in (a, b) if x == x), key=order, default=math.nan)
    return max((x for x in (low, c) if x == x), key=order, default=math.nan)


def count_bits(a, b, c):
    return (
        (a % 2**32).bit_count()
        + 64 * (32 - (b % 2**32).bit_length())
        + 4096 * (c & -c).bit_length()
    )


def divide(a, b, c):
    return np.trunc(a / (b >> 20 | 1)).astype(np.int32) + np.fmod(c, 1000)


def dot(a, b, c):
    products = a.view(np.int8).astype(np.int32) * b.view(np.int8)
    return products.reshape(-1, 4).sum(1, dtype=np.int32) + c


def permute(a, b, c):
    data = (b << 32 | a).to_bytes(8, "little")
    return int.from_bytes([data[c >> shift & 7] for shift in (0, 4, 8, 12)], "little")


def chain(a, b, c):
    return a * b / c - np.sqrt(abs(a))


ELEMENTWISE = {
    "floatChain": ("f4", chain),
    "floatFma": ("f4", exact_fma(24, -126, 127)),
    "floatFmaDown": ("f4", exact_fma(24, -126, 127, math.floor)),
    "floatPick": ("f4", each(pick, "f4")),
    "floatCompare": (
        "f4",
        each(lambda a, b, c: (a < b) + 2 * (not a >= c) + 4 * (b != b) + 8 * (b == c), "i4"),
    ),
    "floatSign": ("f4", lambda a, b, c: np.copysign(a, b)),
    "floatNearest": ("f4", lambda a, b, c: np.rint(a)),
    "floatFloor": ("f4", lambda a, b, c: np.floor(a)),
    "floatToInt": ("f4", lambda a, b, c: saturate(np.rint(a), "i4")),
    "floatToUnsigned": ("f4", lambda a, b, c: saturate(np.ceil(a), "u4")),
    "floatToHalf": ("f4", lambda a, b, c: a.astype("f2")),
    "floatToBfloats": ("f4", lambda a, b, c: from_bfloat(to_bfloat(np.stack([a, b], 1)))),
    "doubleChain": ("f8", chain),
    "doubleToFloat": ("f8", lambda a, b, c: a.astype("f4")),
    "halfToFloat": ("f2", lambda a, b, c: a.astype("f4")),
    "halfFma": ("f2", lambda *x: exact_fma(11, -14, 15)(*x).astype("f2")),
    "halfPairs": ("f2", lambda a, b, c: a * b - c),
    "bfloatFma": ("u2", lambda *x: exact_fma(8, -126, 127)(*map(from_bfloat, x))),
    "intChain": ("i4", lambda a, b, c: (a * b + c) ^ (a >> (b & 31)) ^ np.minimum(a, c) ^ abs(b)),
    "intDivide": ("i4", divide),
    "intToFloat": ("i4", lambda a, b, c: a.astype("f4")),
    "intBits": ("i4", each(count_bits, "i4")),
    "intDot": ("i4", dot),
    "intFunnel": ("u4", each(lambda a, b, c: ((b << 32 | a) << c % 32 >> 32) % 2**32, "u4")),
    "intPermute": ("u4", each(permute, "u4")),
    "intChoose": ("u4", lambda a, b, c: a & b | ~a & c),
    "intInsert": ("u4", lambda a, b, c: b & 0xFFFFC01F | (a & 511) << 5),
    "intExtract": ("i4", lambda a, b, c: a << 18 >> 23),
    "intPack": (
        "i4",
        lambda a, b, c: c << 16 | a.clip(-128, 127) % 256 << 8 | b.clip(-128, 127) % 256,
    ),
    "intSwitch": ("u4", lambda a, b, c: np.where(c & 1, b, a)),
    "byteProduct": ("i1", lambda a, b, c: a.astype("i2") * b - c),
    "longHigh": ("i8", each(lambda a, b, c: a * b >> 64, "i8")),
    "longDivide": ("u8", lambda a, b, c: a // (b >> 40 | 1) + (c >> (a & 63))),
    "longToFloat": ("i8", lambda a, b, c: a.astype("f4")),
}


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_arithmetic_is_exact(cu, name):
    dtype, reference = ELEMENTWISE[name]
    inputs = [sample(dtype, seed) for seed in range(3)]
    with np.errstate(all="ignore"):
        expected = reference(*inputs)
    gives_bfloat = "bfloat" in name.lower()
    out = np.zeros_like(expected, np.uint16 if gives_bfloat else None)
    count = len(out) // 2 if name == "halfPairs" else len(out)
    cu.launch(cu.kernel("arithmetic", name), out, *inputs, count, blocks=30, threads=101)
    out = from_bfloat(out) if gives_bfloat else out
    np.testing.assert_array_equal(out, expected)
    np.testing.assert_array_equal(np.signbit(out[out == 0]), np.signbit(expected[out == 0]))


def test_cub_scans_and_sums(cu):
    values = np.random.default_rng(0).integers(-999, 999, (3, 96), np.int32)
    scans, sums = np.zeros_like(values), np.zeros(3, np.float32)
    cu.launch(cu.kernel("blocks", "scanAndSum"), scans, sums, values, blocks=3, threads=96)
    np.testing.assert_array_equal(scans, values.cumsum(1))
    np.testing.assert_array_equal(sums, values.sum(1))


def test_lanes_diverge_and_exit(cu):
    def path(n):
        return [] if n == 1 else [n, *path(3 * n + 1 if n % 2 else n // 2)]

    paths, primes = [path(n) for n in range(1, 51)], [2, 3, 5, 7, 11, 13, 17, -19]
    out, total = ints(50), ints(1)
    cu.launch(cu.kernel("blocks", "collatz"), out, total, 50, threads=96)
    assert total[0] == sum(map(len, paths))
    assert out.tolist() == [
        len(paths[49 - i]) * primes[i % 8] + sum(n % 8 == i % 8 for n in paths[i])
        for i in range(50)
    ]


def test_one_thread_wins_a_compare_and_swap(cu):
    slots, winners = np.array([0, 7, 0, 0], np.uint64), np.zeros(1, np.int32)
    cu.launch(cu.kernel("blocks", "claims"), slots, winners, blocks=2, threads=64)
    assert slots.tolist() == [1 << 40, 7, 3 << 40, 4 << 40]
    assert winners == 3


def test_parts_of_a_warp_shuffle(cu):
    sources = [0, 1, 2, 0, 1, 2, 3, 4, 8, 9, 10, 8, 9, 10, 11, 12] + [21] * 8 + [29] * 8
    ballot = sum(1 << lane for lane, source in enumerate(sources) if source % 3 == 0)
    out = np.zeros(96, np.uint32)
    cu.launch(cu.kernel("blocks", "shuffles"), out)
    assert out[:32].tolist() == [sources[lane ^ 17] ** 2 for lane in range(32)]
    assert out[32:].tolist() == [ballot] * 32 + [4**2] * 8 + [29**2] * 24


def test_async_copies_fill_with_zeros(cu):
    out, source = ints(128), ints(128) + 1
    cu.launch(cu.kernel("blocks", "pipeline"), out, source, 0)
    np.testing.assert_array_equal(out, source * np.tile([1, 1, 1, 0], 32))


@pytest.mark.parametrize(
    ("name", "type_a", "type_b"),
    [("s8s8", "i1", "i1"), ("u8s8", "u1", "i1"), ("s8u8Saturating", "i1", "u1")],
)
def test_integer_products_follow_cutes_layouts(cu, name, type_a, type_b):
    a, b = sample(type_a, 0)[-512:].reshape(32, 16), sample(type_b, 1)[-256:].reshape(32, 8)
    c = sample("i4", 2)[240:368].reshape(8, 16)
    exact = b.astype(int).T @ a.astype(int) + c
    assert (exact != exact.astype("i4")).any()
    cu.launch(cu.kernel("products", name), c, a, b)
    expected = saturate(exact, "i4") if "Saturating" in name else exact.astype("i4")
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize(("name", "narrow"), [("f16", np.float16), ("bf16", to_bfloat)])
def test_float_products_follow_cutes_layouts(cu, name, narrow):
    # Eighths, so that the sums are exact in any order.
    random = np.random.default_rng(0)
    a, b, c = (random.integers(-99, 99, s).astype("f4") / 8 for s in [(16, 16), (16, 8), (8, 16)])
    expected = b.T @ a + c
    cu.launch(cu.kernel("products", name), c, narrow(a), narrow(b))
    np.testing.assert_array_equal(c, expected)


def test_extremes_keep_nan_and_a_warp_votes(cu):
    x = np.random.default_rng(0).standard_normal((5, 32), "f4")
    x[0, 3] = x[1, 20] = np.nan
    a, b = x[:2].copy()
    cu.launch(cu.kernel("products", "extremes"), x)
    np.testing.assert_array_equal(x[:4], [np.maximum(a, b), np.minimum(a, b), 1 / a, np.ones(32)])
    np.testing.assert_array_equal(x[4].view("f2"), np.stack([a, b], 1).astype("f2").flatten())


@pytest.mark.parametrize("name", ["x1", "x2", "x4", "x1Transposed", "x4Transposed"])
def test_ldmatrix_follows_cutes_layouts(cu, name):
    source, out = np.arange(256, dtype=np.uint16), np.zeros(64 * int(name[1]), np.uint16)
    cu.launch(cu.kernel("products", name), out, source, 3)
    np.testing.assert_array_equal(out, source[: len(out)])


@SIMULATED
@pytest.mark.parametrize(("stride", "extra"), [(1, 0), (2, 1), (5, 0), (8, 7)])
def test_counts_of_matrix_instructions(cu, stats, stride, extra):
    cu.launch(cu.kernel("products", "s8s8"), ints(128), ints(128), ints(64), blocks=5)
    cu.launch(cu.kernel("products", "x2"), ints(64), ints(128), stride)
    product, copy = stats("kernel")
    assert (product["mma"], copy["ldmatrix"], copy["cp_async"]) == (5, 1, 1)
    # Rows go eight at a time: 32 of them in, and 16 out.
    assert (copy["cp_async_conflicts"], copy["ldmatrix_conflicts"]) == (4 * extra, 2 * extra)
    assert (copy["bank_conflicts"], copy["global_read_bytes"]) == (6 * extra, 512)


@SIMULATED
@pytest.mark.parametrize(
    ("stride", "distinct", "sectors"), [(0, 4, 1), (1, 128, 4), (2, 128, 8), (9, 128, 32)]
)
def test_counts_of_global_memory(cu, stats, stride, distinct, sectors):
    cu.launch(cu.kernel("blocks", "gather"), ints(32), ints(300), stride, blocks=3)
    expected = {
        "kernel": "gather",
        "blocks": 3,
        "threads": 32,
        "global_read_bytes": 3 * 128,
        "global_write_bytes": 3 * 128,
        "distinct_read_bytes": distinct,
        "global_requests": 3 * 2,
        "global_sectors": 3 * (sectors + 4),
    }
    assert expected.items() <= stats("kernel")[0].items()


@SIMULATED
@pytest.mark.parametrize(
    ("size", "stride", "extra"),
    [(4, 1, 0), (4, 2, 1), (4, 32, 31), (4, 33, 0), (8, 1, 0), (8, 2, 2), (16, 1, 0), (16, 8, 28)],
)
def test_counts_of_bank_conflicts(cu, stats, size, stride, extra):
    cu.launch(cu.kernel("blocks", f"stride{size}"), ints(128), stride, shared=8192)
    assert stats("kernel")[0]["bank_conflicts"] == 2 * extra


@pytest.mark.parametrize(("partner", "guards"), [(0, 0), (1, 1), (32, 6)])
def test_protected_exchanges_pass(cu, partner, guards):
    out = ints(64)
    cu.launch(cu.kernel("blocks", "exchange"), out, partner, guards, blocks=2, threads=64)
    np.testing.assert_array_equal(out, ints(64) ^ partner)


@SIMULATED
@pytest.mark.parametrize(
    ("name", "arguments", "threads", "message"),
    [
        ("exchange", (1, 0), 64, "reads shared byte 4, which thread 1 wrote with no barrier"),
        ("exchange", (32, 1), 64, "reads shared byte 128, which was never written"),
        ("exchange", (32, 2), 64, "reads shared byte 0, which thread 0 wrote with no barrier"),
        ("overwrite", (0,), 64, "writes shared byte 0, which another warp read with no barrier"),
        ("overwrite", (1,), 64, "writes shared byte 0, which thread 0 wrote with no barrier"),
        ("exchange", (64, 6), 64, "reads shared byte 256, which was never written"),
        ("exchange", (128, 6), 64, "ILLEGAL_ADDRESS.* offset 512 of 512 bytes of shared memory"),
        ("pipeline", (ints(128), 1), 32, "reads shared byte 512 before the wait for its cp.async"),
        ("deadlock", (), 32, "shfl.sync.bfly.*deadlock"),
        ("trap", (), 32, "LAUNCH_FAILED.*the kernel trapped"),
        (
            "gather",
            (ints(31), 1),
            32,
            r"ILLEGAL_ADDRESS: kernel gather, block \(0, 0, 0\), thread \(31, 0, 0\), line \d+ "
            r"'ld.global.*': out of bounds: 4 bytes at offset 124 of an allocation of 124",
        ),
    ],
)
def test_faults_in_kernels(cu, name, arguments, threads, message):
    with pytest.raises(DriverError, match=message):
        cu.launch(cu.kernel("blocks", name), ints(128), *arguments, threads=threads)


@SIMULATED
def test_kernels_reach_only_their_own_and_pinned_memory(cu):
    host = ints(33)
    cu.select(1)
    foreign, pinned = cu.upload(host), cu.new("memHostAlloc", c_size_t(128), 0)
    cu.select(0)
    own, freed = cu.upload(host), cu.upload(host)
    cu.memFree_v2(freed)
    gather = cu.kernel("blocks", "gather")
    for address, message in [
        (host.ctypes.data, "ILLEGAL_ADDRESS.*is a host pointer"),
        (foreign.value, "ILLEGAL_ADDRESS.*belongs to device 1, not to device 0"),
        (freed.value, "ILLEGAL_ADDRESS.*every live allocation"),
        (own.value + 2, "MISALIGNED_ADDRESS"),
    ]:
        with pytest.raises(DriverError, match=message):
            cu.launch(gather, own, c_uint64(address), 1)
    cu.launch(gather, pinned, own, 1)
    assert ctypes.string_at(pinned.value, 128) == ints(32).tobytes()


@SIMULATED
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + ".entry k() {\nfrobnicate;\n}", "line 5: unknown instruction 'frobnicate'"),
        (HEADER + ".entry k() {.reg .b32 r; add.cc.u32 r, r, 1;}", "unknown instruction 'add.cc"),
        (HEADER + ".entry k() {.reg .b32 r; ex2.approx.f32 r, r;}", "unknown instruction 'ex2"),
        (HEADER + ".entry k() {mov.b32 r, 1;}", "unknown name 'r'"),
        (HEADER + ".entry k() {", "end of text"),
        (HEADER.replace("sm_80", "sm_90"), "too old for the target 'sm_90'"),
    ],
)
def test_unknown_ptx_is_refused(cu, text, message):
    log = ctypes.create_string_buffer(200)
    options, values = (c_int * 2)(5, 6), (c_void_p * 2)(ctypes.addressof(log), len(log))
    with pytest.raises(DriverError, match="INVALID_PTX"):
        cu.new("moduleLoadDataEx", text.encode(), 2, options, values)
    assert message in log.value.decode()


def test_limits_of_a_launch(cu):
    kernel, out = cu.kernel("blocks", "stride4"), ints(32)
    for shape in [{"blocks": 0}, {"threads": 1025}, {"shared": 48 * 1024 + 1}]:
        with pytest.raises(DriverError, match="INVALID_VALUE"):
            cu.launch(kernel, out, 1, **shape)
    with pytest.raises(DriverError, match="INVALID_VALUE"):
        cu.funcSetAttribute(kernel, 8, 256 * 1024)
    cu.funcSetAttribute(kernel, 8, 99 * 1024)
    cu.launch(kernel, out, 800, shared=99 * 1024)
    np.testing.assert_array_equal(out, ints(32) ^ 1)


@SIMULATED
def test_copies_are_checked_and_logged(cu, stats):
    other, remote = cu.select(1), cu.upload(ints(8))
    context, local = cu.select(0), cu.new("memAlloc_v2", c_size_t(32))
    assert np.isnan(cu.download(local, np.zeros(8, np.float32))).all()
    cu.memcpyPeerAsync(local, context, remote, other, c_size_t(32), None)
    np.testing.assert_array_equal(cu.download(local, ints(8) * 0), ints(8))
    assert [line["copy"] for line in stats("bytes")] == ["HtoD", "DtoH", "Peer", "DtoH"]
    assert stats("sync")[-1] == {"sync": "cuStreamSynchronize"}
    with pytest.raises(DriverError, match="out of bounds"):
        cu.download(local, ints(9))
    with pytest.raises(DriverError, match="belongs to device 1"):
        cu.memcpyDtoDAsync_v2(local, remote, c_size_t(32), None)
    with pytest.raises(DriverError, match="not a host pointer"):
        cu.memcpyHtoDAsync_v2(local, local, c_size_t(32), None)


@SIMULATED
def test_memory_runs_out(cu, monkeypatch):
    monkeypatch.setenv("QDQ_SIM_MEMORY", str(100 << 20))
    first = cu.new("memAlloc_v2", c_size_t(60 << 20))
    with pytest.raises(DriverError, match="OUT_OF_MEMORY"):
        cu.new("memAlloc_v2", c_size_t(60 << 20))
    cu.memFree_v2(first)
    cu.memFree_v2(cu.new("memAlloc_v2", c_size_t(60 << 20)))


def test_each_thread_has_its_own_context(cu):
    with ThreadPoolExecutor(1) as pool, pytest.raises(DriverError, match="INVALID_CONTEXT"):
        pool.submit(cu.upload, ints(1)).result()


def test_graphs_record_and_replay(cu):
    gather, stream = cu.kernel("blocks", "gather"), cu.new("streamCreate", 1)
    out, source = cu.upload(ints(32)), cu.upload(ints(96))
    cu.streamBeginCapture_v2(stream, 0)
    scratch = cu.new("memAllocAsync", c_size_t(128), stream)
    cu.launch(gather, scratch, source, 3, stream=stream)
    # The copy is captured on a second stream, which forks and joins.
    side, event = cu.new("streamCreate", 1), cu.new("eventCreate", 2)
    cu.eventRecord(event, stream)
    cu.streamWaitEvent(side, event, 0)
    cu.memcpyDtoDAsync_v2(out, scratch, c_size_t(128), side)
    cu.eventRecord(event, side)
    cu.streamWaitEvent(stream, event, 0)
    cu.memFreeAsync(scratch, stream)
    cu.streamEndCapture(stream, byref(graph := c_uint64()))
    executable = cu.new("graphInstantiateWithFlags", graph, c_uint64(0))
    cu.graphDestroy(graph)
    np.testing.assert_array_equal(cu.download(out, ints(32)), ints(32))
    cu.graphLaunch(executable, stream)
    cu.streamSynchronize(stream)
    np.testing.assert_array_equal(cu.download(out, ints(32)), 3 * ints(32))
    cu.graphExecDestroy(executable)


@pytest.mark.parametrize("allocates", [False, True])
def test_blocking_calls_break_a_capture(cu, allocates):
    stream = cu.new("streamCreate", 1)
    cu.streamBeginCapture_v2(stream, 0)
    with pytest.raises(DriverError, match="CAPTURE_UNSUPPORTED"):
        cu.new("memAlloc_v2", c_size_t(4)) if allocates else cu.streamSynchronize(stream)
    with pytest.raises(DriverError, match="CAPTURE_INVALIDATED"):
        cu.streamEndCapture(stream, byref(c_uint64()))
