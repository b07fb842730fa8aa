"""Applies other tools' recipes in the given folder to small models."""

import copy
import subprocess
import sys
import tempfile
import tomllib
import warnings
from pathlib import Path

import torch
import transformers

import qdq
from qdq._compile import CompileOptions
from qdq._export import export_model
from qdq._report.api import describe_programs

folder, ids = Path(sys.argv[1]), torch.randint(9, (2, 4))
sizes = {"vocab_size": 9, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}

bert = transformers.BertForQuestionAnswering(transformers.BertConfig(num_hidden_layers=1, **sizes))
with warnings.catch_warnings(record=True) as caught:
    qdq.prepare(bert, ids, folder / "bert-base-12layers_prune_quant90.md")
assert any("GMPruningModifier" in str(each.message) for each in caught)
for epoch, stage in {29: (False, False), 30: (True, False), 35: (True, True)}.items():
    qdq.set_epoch(bert, epoch)
    assert {(each.is_started, each.is_frozen) for each in qdq.quantizers(bert).values()} == {stage}

llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=32, **sizes))
sites = qdq.quantizers(qdq.prepare(llama, ids, folder / "llama_recipe.yaml"))
assert "model.layers.31.mlp.up_proj.linear0.weight" in sites
assert not any("down_proj" in name for name in sites)
assert not sites["model.embed_tokens.embedding0.weight"].scheme.symmetric

opt_sizes = {"ffn_dim": 8, "word_embed_proj_dim": 8, "num_hidden_layers": 1}
opt = transformers.OPTForCausalLM(transformers.OPTConfig(**opt_sizes, **sizes))
with warnings.catch_warnings(record=True) as caught:
    sites = qdq.quantizers(qdq.prepare(opt, ids, folder / "obcq_example.yaml"))
assert any("SparseGPTModifier" in str(each.message) for each in caught)
assert "model.decoder.layers.0.fc1.linear0.weight" in sites
assert not any(part in name for name in sites for part in ("lm_head", "embed", "matmul"))

# llm-compressor's own recipes.
llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=1, **sizes))
programs = export_model(llama, ((ids,), {}))
for path in sorted((folder / "llm-compressor").glob("*.yaml")):
    with warnings.catch_warnings(action="ignore", category=qdq.QDQWarning):
        layers = describe_programs(programs, CompileOptions(path, None, None, False)).layers
    quantized = [each.name for each in layers if each.status == "quantized"]
    assert any("q_proj" in name for name in quantized) != ("kv_cache_default" in path.name), path

# The layers of MASE's jsc-tiny.
torch.manual_seed(0)
jet_tagger = torch.nn.Sequential()
jet_tagger.seq_blocks = torch.nn.Sequential(
    torch.nn.BatchNorm1d(16), torch.nn.ReLU(), torch.nn.Linear(16, 5), torch.nn.ReLU()
)
x = torch.randn(50, 16)
with tempfile.TemporaryDirectory() as work:
    torch.export.save(torch.export.export(jet_tagger.eval(), (x,)), f"{work}/jsc.pt2")
    command = [Path(sys.executable).with_name("qdq"), "quantize", f"{work}/jsc.pt2"]
    options = ["--recipe", folder / "jsc_by_type.toml", "--device", "cpu", "-o", f"{work}/jsc.qdq"]
    subprocess.run([*command, *options, "--quiet"], check=True)
    by_type = qdq.load(f"{work}/jsc.qdq")(x)
by_name = qdq.quantize(jet_tagger, x, folder / "jsc_by_name.toml")(x)

norm, _, linear, _ = jet_tagger.seq_blocks


def integer(value: torch.Tensor, width: int, fraction: int, is_signed: bool = True) -> torch.Tensor:
    least = -(2 ** (width - 1)) if is_signed else 0
    return (value * 2**fraction).round().clamp(least, least + 2**width - 1) / 2**fraction


def minifloat(value: torch.Tensor, width: int, exponent_width: int, bias: int) -> torch.Tensor:
    params = {"width": width, "exponent_width": exponent_width, "exponent_bias": bias}
    return qdq.compat.mase.quantizer("minifloat_ieee", **params)(value)


hidden = integer(integer(norm(x), 7, 3, False), 8, 5)
sums = hidden @ integer(linear.weight, 6, 5).T + integer(linear.bias, 10, 7)
assert by_type.equal(integer(sums, 7, 3, False))
hidden = minifloat(integer(norm(x), 6, 4, False), 8, 4, 7)
sums = hidden @ minifloat(linear.weight, 6, 3, 6).T + minifloat(linear.bias, 8, 4, 7)
torch.testing.assert_close(by_name, sums.relu())

# MASE's own configs. The model has the nodes that they name.
MISSING = {"binary_residual", "logicnets", "lutnet"}
toy = torch.nn.Sequential()
toy.seq_blocks = torch.nn.Sequential(
    *(torch.nn.Linear(16, 8), torch.nn.ReLU(), torch.nn.Linear(8, 8), torch.nn.ReLU()),
    *(torch.nn.Linear(8, 16), torch.nn.Unflatten(1, (1, 4, 4)), torch.nn.Conv2d(1, 2, 3)),
)
outputs = {}
for path in sorted((folder / "mase").glob("*.toml")):
    tables = tomllib.loads(path.read_text())["passes"]["quantize"].values()
    missing = MISSING & {each["config"]["name"] for each in tables if isinstance(each, dict)}
    try:
        with warnings.catch_warnings(action="ignore", category=qdq.QDQWarning):
            outputs[path.stem] = qdq.prepare(copy.deepcopy(toy), x, path)(x)
    except qdq.QDQError as error:
        if not any(f'lacks the MASE quantizer "{name}"' in str(error) for name in missing):
            raise
assert len(outputs) == 30

for layer in toy.seq_blocks[::2]:
    layer.weight.data = torch.where(layer.weight >= 0, 1.0, -1.0)
torch.testing.assert_close(outputs["configs_tests_quantize_binary"], toy(x))
