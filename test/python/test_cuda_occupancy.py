"""At their full widths, no model leaves most of a GPU idle on a large tensor."""

import pytest
import torch
import transformers
from helpers import CUDA_SUITE
from simulated import COUNTED, count, list_launches

import qdq

pytestmark = [CUDA_SUITE, COUNTED]
PRESETS = "w8a8 w8a8-dynamic w8a16 w4a16 w4a8 nf4 fp8 fp8-dynamic mxfp4 nvfp4"
HALF_OF_AN_H100 = 66
# At 64 bytes a cycle, a multiprocessor moves this in 5 us: about what a launch costs.
MOST_BYTES_OF_A_BLOCK = 512 << 10


def make_text(batch):
    ids = torch.randint(5, 100, (batch, 128))
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def make_images(batch):
    return {"pixel_values": torch.randn(batch, 3, 224, 224).half()}


# Each keeps one layer of every shape.
MODELS = {
    "bert-base": (transformers.BertConfig(num_hidden_layers=1, vocab_size=100), make_text),
    "vit-b": (transformers.ViTConfig(num_hidden_layers=1), make_images),
    "resnet-50": (transformers.ResNetConfig(depths=[2, 2, 2, 2]), make_images),
}


@pytest.mark.parametrize("preset", PRESETS.split())
@pytest.mark.parametrize("name", MODELS)
def test_a_launch_with_few_blocks_has_little_to_do(name, preset, monkeypatch):
    config, make_inputs = MODELS[name]
    model, example = transformers.AutoModel.from_config(config).half().eval(), make_inputs(2)
    batches = [example] if preset == "w8a8" else None
    fast = qdq.quantize(model, example, preset, batches, device="cuda")
    monkeypatch.setenv("QDQ_SIM_BLOCKS", "1")
    for batch in 1, 32:
        launches = list_launches(count(fast, **make_inputs(batch)))
        assert len(launches) > 8
        for each in launches:
            moved = each["distinct_read_bytes"] + each["global_write_bytes"]
            assert each["blocks"] >= HALF_OF_AN_H100 or moved <= MOST_BYTES_OF_A_BLOCK, each
