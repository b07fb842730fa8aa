"""qdq.check, and compiling a model that is on other devices. None of it needs a GPU."""

import inspect
import io
import json
import zipfile

import pytest
import torch
from helpers import Function, mlp, run_artifact, tool
from torch import nn

import qdq
from qdq._cli import main


class Faulty(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(8, device="meta")
        self.project = nn.Linear(8, 8, dtype=torch.bfloat16)

    def forward(self, x):
        x = self.project(self.norm(x))
        ramp = torch.arange(8, device="cuda:1")
        return x + ramp


def line_of(text):
    lines, first = inspect.getsourcelines(Faulty)
    return f"test_check.py:{first + next(n for n, line in enumerate(lines) if text in line)}: "


@pytest.mark.parametrize("training", [False, True])
def test_all_faults_at_once_where_export_stops(training):
    model, x = Faulty().train(training), torch.randn(4, 8)
    with pytest.raises(RuntimeError, match=r"(?i)device"):
        torch.export.export(model, (x,))

    norm, add, project = qdq.check(model, x)
    assert "'aten.batch_norm' in module 'norm' has tensors on cpu and on meta" in norm
    assert "operand 'input' is on cpu: it is input 'x'" in norm
    assert "operand 'weight' is on meta: it is the weight 'norm.weight'" in norm
    assert line_of("x + ramp") + "'aten.add' has tensors on cpu and on cuda:1" in add
    assert line_of("arange") + "operand 'other' is on cuda:1" in add
    assert "'aten.linear' in module 'project' needs one dtype, but has f32 and bf16" in project
    assert all("to mend it" in fault for fault in (norm, add, project))
    assert model.training == training

    assert len(qdq.check(model, x, autocast=torch.bfloat16)) == 2


def test_no_faults():
    x = torch.randn(2, 24)
    assert qdq.check(mlp(), x) == []
    assert qdq.check(mlp().to("meta"), x.to("meta"), torch.float16) == []


@pytest.mark.parametrize("make", [torch.ones, lambda size: nn.Parameter(torch.ones(size))])
def test_state_that_is_created_on_the_first_call(make):
    class Lazy(nn.Module):
        def forward(self, x):
            if not hasattr(self, "step"):
                self.step = make(x.size(1))
            return (x / self.step).round() * self.step

    model = Lazy()
    faults = qdq.check(model, torch.ones(2, 3, device="meta"))
    assert ["operand 'other' is on cpu" in fault for fault in faults] == [True, True]
    assert not hasattr(model, "step") and not model.state_dict()


@pytest.mark.parametrize("layer", [nn.Linear(4, 2), nn.Conv1d(3, 2, 1)])
@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
def test_integers_in_a_float_layer(layer, autocast):
    [fault] = qdq.check(layer, torch.ones(1, 3, 4, dtype=torch.uint8), autocast)
    assert "needs one dtype, but has ui8 and" in fault


def test_a_rule_that_only_pytorch_knows():
    model = Function(lambda x: torch.inner(x, x.bfloat16()))
    [fault] = qdq.check(model, torch.ones(2, 2), torch.bfloat16)
    assert fault.startswith("'aten.inner' is refused by PyTorch: ") and "dtype" in fault
    with pytest.raises(qdq.QDQError, match=r"'aten.inner' is refused by PyTorch"):
        qdq.quantize(model, torch.ones(2, 2), recipe=None, autocast=torch.bfloat16)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, host: x + host.to(x.device),
        lambda x, host: x + host.type_as(x),
        lambda x, host: x.cpu() + host,
        lambda x, host: x * host.sum(),
        lambda x, host: x[host.long()],
        lambda x, host: x.clone().copy_(host),
        lambda x, host: x.view_as(host) + torch.ones_like(host, device=x.device),
    ],
)
def test_what_pytorch_takes_is_no_fault(function):
    model = Function(lambda host: function(host.cuda(), host))
    assert qdq.check(model, torch.zeros(4)) == []


def test_the_rules_are_those_of_the_device():
    def normalize(device):
        def function(x):
            return torch.layer_norm(x.to(device).bfloat16(), [4], torch.ones(4, device=device))

        return Function(function)

    x = torch.ones(2, 4)
    assert qdq.check(normalize("cpu"), x) == []
    assert ["needs one dtype" in fault for fault in qdq.check(normalize("cuda"), x)] == [True]
    assert qdq.check(normalize("cuda"), x, torch.bfloat16) == []


def test_a_fault_that_only_autocast_causes():
    model = Function(lambda layer, x: torch.lerp(x, layer(x), 0.5), layer=nn.Linear(4, 4))
    x = torch.randn(2, 4)
    with torch.autocast("cpu"), pytest.raises(RuntimeError, match="dtype"):
        model(x)
    assert qdq.check(model, x) == []
    [fault] = qdq.check(model, x, torch.bfloat16)
    assert "'aten.lerp' needs one dtype, but has f32 and bf16" in fault


def test_other_errors_are_raised():
    with pytest.raises(qdq.QDQError, match="cannot export"):
        qdq.check(mlp().bfloat16(), torch.randn(2, 5))
    with pytest.raises(qdq.QDQError, match=r"must be a torch.nn.Module"):
        qdq.check(torch.relu, torch.randn(2))


def test_tensors_made_in_forward_follow_the_device():
    def function(layer, x):
        return layer(x + torch.arange(8, device="cuda")) * torch.ones(1, 8, device="meta")

    layer, x = nn.Linear(8, 8), torch.randn(3, 8)
    with pytest.raises(qdq.QDQError, match="has tensors on cpu and on cuda:0"):
        qdq.quantize(Function(function, layer=layer), x, recipe=None)
    fast = qdq.quantize(Function(function, layer=layer), x, recipe=None, device="cpu")
    torch.testing.assert_close(fast(x), layer(x + torch.arange(8)))
    with pytest.raises(
        qdq.QDQError, match=r"'args_0' is on meta, but the compiled model is on cpu"
    ):
        fast(x.to("meta"))


def test_one_fault_has_no_echo():
    def function(x):
        return (x + x.cuda()) @ torch.ones(4, 4, device="cuda")

    x = torch.randn(3, 4)
    assert len(qdq.check(Function(function), x)) == 1
    fast = qdq.quantize(Function(function), x, recipe=None, device="cpu")
    torch.testing.assert_close(fast(x), 2 * x @ torch.ones(4, 4))


def test_weights_on_meta_cannot_be_moved():
    with pytest.raises(qdq.QDQError, match=r"'0.weight' is missing(.|\n)*on meta has no values"):
        qdq.quantize(mlp().to("meta"), torch.randn(2, 24), device="cpu")


def save_as_on_cuda(model, x, path, keep_on_cpu=()):
    """Save a .pt2 as a machine with a GPU would, which differs only in the devices named."""

    def move(node):
        if node == {"type": "cpu", "index": None}:
            return {"type": "cuda", "index": 0}
        if isinstance(node, dict):
            return {key: each if key in keep_on_cpu else move(each) for key, each in node.items()}
        return [move(each) for each in node] if isinstance(node, list) else node

    saved = io.BytesIO()
    torch.export.save(torch.export.export(model, (x,)), saved)
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            data = source.read(name)
            if name.endswith(".json"):
                data = json.dumps(move(json.loads(data)))
            target.writestr(name, data)


class JscTiny(nn.Module):
    def __init__(self):
        super().__init__()
        self.seq_blocks = nn.Sequential(nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 5), nn.ReLU())
        self.seq_blocks(torch.randn(64, 16) * 3 + 1)
        self.eval()

    def forward(self, x):
        return self.seq_blocks(x)


@pytest.mark.parametrize("keep_on_cpu", [(), ("x",)], ids=["all on cuda", "input on cpu"])
def test_a_program_from_a_gpu_compiles_for_the_cpu(keep_on_cpu, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model, x = JscTiny(), torch.randn(8, 16)
    save_as_on_cuda(model, x, "m.pt2", keep_on_cpu)

    tool("quant-import", "m.pt2", "-o", "m.mlir")
    assert "#qdq.device<cuda:0>" in (tmp_path / "m.mlir").read_text()
    assert "--device" in tool("quant-compile", "m.mlir", "-o", "m.qdq", fails=True)
    tool("quant-compile", "m.mlir", "--device", "cpu", "-o", "m.qdq")
    torch.testing.assert_close(run_artifact(tmp_path / "m.qdq", {"x": x})[0], model(x))

    command = ["quantize", "m.pt2", "--recipe", "w8a8-dynamic", "-q", "-o", "q.qdq"]
    assert main([*command, "--device", "cpu", "--autocast", "BF16"]) == 0
    torch.testing.assert_close(qdq.load("q.qdq")(x), model(x).bfloat16(), rtol=0, atol=0.03)

    assert main(["check", "m.pt2"]) == len(keep_on_cpu)
    report = "in module 'seq_blocks.0' has tensors on cpu" if keep_on_cpu else "no faults"
    assert report in capsys.readouterr().out


def test_a_program_on_meta_is_imported_without_weights(tmp_path, capsys):
    program = torch.export.export(mlp().to("meta"), (torch.ones(2, 24, device="meta"),))
    torch.export.save(program, tmp_path / "m.pt2")
    tool("quant-import", tmp_path / "m.pt2", "-o", tmp_path / "m.mlir")
    assert "meta" not in tool("quant-opt", tmp_path / "m.mlir", "--qdq-place=device=cuda:1")
    assert main(["check", str(tmp_path / "m.pt2")]) == 0
    assert capsys.readouterr().out == "no faults of device or dtype\n"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU to hold the model")
@pytest.mark.parametrize("autocast", [None, torch.float16])
def test_a_model_on_a_gpu(autocast):
    model, x = JscTiny().cuda(), torch.randn(64, 16)
    faults = qdq.check(model, x, autocast)
    assert ["has tensors on cpu and on cuda:0" in fault for fault in faults] == [True, True]
    assert qdq.check(model, x.cuda(), autocast) == []
    with pytest.raises(qdq.QDQError, match="has a tensor on cuda:0"):
        qdq.quantize(model, x.cuda(), autocast=autocast)

    fast = qdq.quantize(model, x, "w8a8", [x.cuda()], "cpu", autocast)
    with torch.autocast("cuda", autocast, enabled=autocast is not None):
        torch.testing.assert_close(fast(x), model(x.cuda()).cpu(), rtol=0, atol=0.03)
    with pytest.raises(qdq.QDQError, match="'x' is on cuda:0, but the compiled model is on cpu"):
        fast(x.cuda())
