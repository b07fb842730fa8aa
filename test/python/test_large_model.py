"""A large checkpoint is quantized from its mapped files, in its own dtype."""

import json
import time
from pathlib import Path

import torch
import transformers
from helpers import LONG_SUITE, finish, run_python

import qdq

pytestmark = LONG_SUITE
SIZES = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 9}
SIZES |= {"num_attention_heads": 32, "num_key_value_heads": 4, "vocab_size": 32000}
TINY = SIZES | {"hidden_size": 256, "intermediate_size": 256, "vocab_size": 64}
COMMAND = "import sys; from qdq._cli import main; sys.exit(main(sys.argv[1:]))"


def read_own_memory(process):
    """Mapped files do not count, since the system may drop their pages."""
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return sum(int(x.split()[1]) << 10 for x in lines if x.startswith(("RssAnon", "RssShmem")))


def measure_peak(sizes, folder):
    config = transformers.LlamaConfig(**sizes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    arguments = "quantize", folder, "--recipe", "w4a16", "-q", "-o", folder / "model.qdq"
    process, peak = run_python(COMMAND, *arguments), 0
    while process.poll() is None:
        peak = max(peak, read_own_memory(process))
        time.sleep(0.05)
    finish(process)
    return peak


def test_the_command_holds_the_artifact_and_one_block(tmp_path):
    """For 527M parameters. A tiny model shows what PyTorch and the compiler take."""
    added = measure_peak(SIZES, tmp_path) - measure_peak(TINY, tmp_path / "tiny")
    # A block is 256 MiB of codes, and one weight at a time in f32.
    block = (256 << 20) + 4 * SIZES["vocab_size"] * SIZES["hidden_size"]
    assert added <= qdq.load(tmp_path / "model.qdq").nbytes + block
    signature = json.loads((tmp_path / "model.qdq/manifest.json").read_text())["signature"]
    inputs = [x for entry in signature["entries"] for x in entry["inputs"]]
    assert {x["dtype"] for x in inputs if "cache" in x["name"]} == {"BF16"}
