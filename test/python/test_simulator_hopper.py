"""The simulator's wgmma, against CuTe's descriptors and layouts."""

import shutil

import numpy as np
import pytest
import torch
from cuda_driver import LIBRARY, SIMULATED, Driver, DriverError
from helpers import SIMULATOR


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
