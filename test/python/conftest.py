import copy
import os

import pytest
import torch
from helpers import OTHER_CPUS, SIMULATOR


def pytest_addoption(parser):
    parser.addoption("--random-modules", type=int, default=24, help="for test_differential.py")


@pytest.fixture(autouse=True, scope="session")
def _own_kernel_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QDQ_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture(autouse=True, scope="session")
def _simulator_without_a_gpu():
    with pytest.MonkeyPatch.context() as patch:
        if not torch.cuda.is_available():
            patch.setenv("QDQ_CUDA_DRIVER", str(SIMULATOR))
        yield


@pytest.fixture(autouse=True, scope="session")
def _code_for_this_cpu_alone():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QDQ_CPU_TARGETS", "host")
        yield


@pytest.fixture
def all_libraries(monkeypatch):
    """Artifacts have a library for each CPU target, as they do by default."""
    monkeypatch.delenv("QDQ_CPU_TARGETS")


@pytest.fixture(params=OTHER_CPUS)
def on_other_cpu(request, all_libraries, monkeypatch):
    """Copies a model, which then runs the code for another target than this CPU's own."""

    def load(fast):
        with monkeypatch.context() as patch:
            patch.setenv("QDQ_CPU", request.param)
            other = copy.copy(fast)
        assert other.instruction_set == request.param != fast.instruction_set
        return other

    return load


@pytest.fixture(autouse=True)
def _seeded(request):
    torch.manual_seed(0)
    with torch.set_grad_enabled(request.node.get_closest_marker("trains") is not None):
        yield


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    """Or else the tests of a process would share its limit on recompiling."""
    torch.compiler.reset()


@pytest.fixture
def recipe(tmp_path):
    """Writes a recipe, and returns its path."""

    def write(text, name="recipe.toml"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.fixture
def piped():
    """Returns the path of a pipe that holds a text, as the shell's `<(...)` does."""
    readers = []

    def fill(text):
        reader, writer = os.pipe()
        os.write(writer, text.encode())
        os.close(writer)
        readers.append(reader)
        return f"/dev/fd/{reader}"

    yield fill
    for reader in readers:
        os.close(reader)


@pytest.fixture
def one_export(monkeypatch):
    """Spares the further programs for sizes of 0 and 1, each of which is compiled too."""
    monkeypatch.setattr("qdq._variants._MAX_EXTRA_EXPORTS", 0)
