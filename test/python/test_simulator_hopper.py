"""The simulator's wgmma, FP8 and overlapping launches, against CuTe and CUDA's own headers."""

import shutil
import struct
from ctypes import addressof, c_int, c_void_p

import numpy as np
import pytest
import torch
from cuda_driver import LIBRARY, SIMULATED, Driver, DriverError
from helpers import SIMULATOR

PROGRAMMATIC_STREAM_SERIALIZATION = 6


@pytest.fixture(scope="module")
def cu(tmp_path_factory):
    library = LIBRARY
    if library == str(SIMULATOR):
        # A copy, since a loaded simulator keeps its architecture.
        library = shutil.copy(library, tmp_path_factory.mktemp("hopper"))
    elif torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("the GPU is no Hopper")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QDQ_SIM_ARCH", "90")
        driver = Driver(library)
    driver.select(0)
    return driver


def multiply(cu, name, type_a, type_b, omission=0):
    """Returns the result and NumPy's. Small whole numbers sum exactly in any order."""
    random, depth = np.random.default_rng(0), 128 // np.dtype(type_a).itemsize
    a = random.integers(-128, 128, (64, depth)).astype(type_a)
    b = random.integers(-128, 128, (16, depth)).astype(type_b)
    c = np.ones((16, 64), "f4" if type_a == "f2" else "i4")
    cu.launch(cu.kernel("warpgroups", name), c, a, b, omission, threads=128)
    return c, b.astype(int) @ a.astype(int).T


@pytest.mark.parametrize("case", [("u8s8", "u1", "i1"), ("s8s8", "i1", "i1"), ("f16", "f2", "f2")])
def test_products_follow_cutes_layouts(cu, case):
    np.testing.assert_array_equal(*multiply(cu, *case))


@SIMULATED
@pytest.mark.parametrize(
    ("omission", "message"), [(1, "no fence.proxy.async"), (2, "before the wait for its wgmma")]
)
def test_unprotected_operands_are_faults(cu, omission, message):
    with pytest.raises(DriverError, match=message):
        multiply(cu, "u8s8", "u1", "i1", omission)


def make_float8(*shape):
    """Returns the bits and the values, whose sums are exact in any order."""
    values = (torch.randint(-30, 31, shape) / 4).to(torch.float8_e4m3fn)
    return values.view(torch.uint8).numpy(), values.float().numpy()


def test_float8_products_follow_cutes_layouts(cu):
    (a, left), (b, right), c = make_float8(64, 128), make_float8(16, 128), np.ones((16, 64), "f4")
    cu.launch(cu.kernel("warpgroups", "e4m3"), c, a, b, 0, threads=128)
    np.testing.assert_array_equal(c, right @ left.T)
    (a, left), (b, right), c = make_float8(32, 16), make_float8(32, 8), np.ones((8, 16), "f4")
    cu.launch(cu.kernel("warpgroups", "e4m3OfAWarp"), c, a, b)
    np.testing.assert_array_equal(c, right.T @ left)


@pytest.mark.parametrize(
    ("name", "dtype"), [("fmaOfHalves", torch.float16), ("fmaOfBfloats", torch.bfloat16)]
)
def test_pairs_are_multiplied_and_added_with_one_rounding(cu, name, dtype):
    x = torch.randn(3, 64).to(dtype)
    expected = (x[0].double() * x[1].double() + x[2].double()).to(dtype)
    cu.launch(cu.kernel("overlaps", name), x.view(torch.int16).numpy())
    assert torch.equal(x[0], expected)


def increment_twice(cu, mistake):
    """The second launch may overlap the first."""
    kernel, x = cu.kernel("overlaps", "increment"), np.arange(32, dtype="i4")
    first, second, third = (cu.upload(x) for _ in range(3))
    cu.launch(kernel, second, first, 0)
    attribute = (c_int * 18)(PROGRAMMATIC_STREAM_SERIALIZATION, 0, 1)
    config = struct.pack("7IPPI4x", 1, 1, 1, 32, 1, 1, 0, 0, addressof(attribute), 1)
    values = third, second, c_int(mistake)
    cu.launchKernelEx(config, kernel, (c_void_p * 3)(*map(addressof, values)), None)
    return cu.download(third, x)


def test_a_launch_overlaps_the_one_before(cu):
    np.testing.assert_array_equal(increment_twice(cu, 0), np.arange(32) + 2)


@SIMULATED
@pytest.mark.parametrize(
    ("mistake", "message"),
    [(1, "reads before gridd"), (2, "writes before gridd"), (3, "global.nc")],
)
def test_what_an_overlapping_launch_must_wait_for(cu, mistake, message):
    with pytest.raises(DriverError, match=message):
        increment_twice(cu, mistake)
