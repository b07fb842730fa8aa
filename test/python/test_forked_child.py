"""Calls in a forked child, whose parent has used threads that the child lacks."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from forking import start_child, wait_for
from helpers import assert_same, compile_float, finish, run_python

import qdq

# Large enough for all threads, in QDQ and in PyTorch.
X = torch.linspace(-4, 4, 2**17).view(512, 256)


@pytest.fixture(autouse=True)
def _two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def fast():
    return compile_float(lambda x: x * 2 + 1, X)


def check_here_and_in_children(check):
    def check_and_fork():
        check()
        assert wait_for(start_child(check)) == 0

    check()
    assert wait_for(start_child(check_and_fork)) == 0
    check()


def test_a_call(fast):
    def check():
        assert_same(fast(X), X * 2 + 1)

    check_here_and_in_children(check)
    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(check_here_and_in_children, check).result()


def test_a_call_that_leaves_work_to_pytorch():
    with pytest.warns(qdq.QDQWarning, match="cummax"):
        fast = compile_float(lambda x: (x * 2).cummax(0)[0] + 1, X)
    x = X.view(256, 512).T
    check_here_and_in_children(lambda: assert_same(fast(x), (x * 2).cummax(0)[0] + 1))


@pytest.mark.trains
def test_a_training_kernel():
    """PyTorch refuses the backward pass in a child, once the parent has run one."""
    x, scale = X.clone().requires_grad_(), torch.tensor(0.25)
    expected = torch.fake_quantize_per_tensor_affine(x, 0.25, 0, -8, 7)
    check_here_and_in_children(
        lambda: assert_same(qdq.fake_quant(x, "int4", scale=scale), expected)
    )


def test_a_fork_while_another_thread_calls(fast):
    stop, expected = threading.Event(), X * 2 + 1

    def call():
        while not stop.is_set():
            fast(X)

    with ThreadPoolExecutor(1) as other_thread:
        calls = other_thread.submit(call)
        codes = {wait_for(start_child(lambda: assert_same(fast(X), expected))) for _ in range(10)}
        stop.set()
        calls.result()
    assert codes == {0}


def test_a_child_that_loads_qdq_only_after_the_fork(fast, tmp_path):
    code = """
        import sys, torch
        from forking import start_child, wait_for

        torch.set_num_threads(2)
        x = torch.linspace(-4, 4, 2**17).view(512, 256)
        expected = (x * 2 + 1).numpy()

        def check():
            import qdq

            # PyTorch's own operators would hang here.
            assert (qdq.load(sys.argv[1])(x).numpy() == expected).all()

        def check_and_fork():
            check()
            assert wait_for(start_child(check)) == 0

        print(wait_for(start_child(check_and_fork)))
    """
    fast.save(tmp_path)
    assert finish(run_python(code, tmp_path)) == "0\n"
