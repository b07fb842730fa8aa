"""A step that is written in MLIR, with state of its own names, shapes and types."""

import json

import numpy as np
import pytest
from helpers import tool

import qdq
from qdq import _native
from qdq._fallback import run_fallback

STEP = """
!ids = tensor<?x?xi64>
func.func @step(%seen: !ids {qdq.state = #qdq.state<"seen", axis 1>},
                %new: !ids {qdq.role = "tokens"}, %mask: !ids {qdq.role = "mask"})
    -> (!ids {qdq.state = #qdq.state<"APPENDED", axis 1>}, tensor<?x1xf32> {qdq.role = "logits"}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %batch = tensor.dim %new, %c0 : !ids
  %count = tensor.dim %new, %c1 : !ids
  %total = tensor.dim %mask, %c1 : !ids
  %past = arith.subi %total, %count : index
  %known = tensor.extract_slice %seen[0, 0] [%batch, %past] [1, 1] : !ids to !ids
  %sum = aten.call "sum.dim_IntList"(self = %known, dim = [1], keepdim = true) sizes(%batch)
      : (!ids) -> tensor<?x1xi64>
  %logits = arith.sitofp %sum : tensor<?x1xi64> to tensor<?x1xf32>
  return %new, %logits : !ids, tensor<?x1xf32>
}
"""


def compile_step(folder, appended="seen"):
    (folder / "step.mlir").write_text(STEP.replace("APPENDED", appended))
    tool("quant-compile", folder / "step.mlir", "-o", folder / "step.qdq")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_runtime_keeps_and_grows_declared_state(device, tmp_path):
    compile_step(tmp_path)
    manifest = json.loads((tmp_path / "step.qdq/manifest.json").read_text())
    assert [each["name"] for each in manifest["signature"]["state"]] == ["seen"]

    decoder = _native.Decoder(qdq.load(tmp_path / "step.qdq", device)._loaded.model)
    ids, logits, past = np.arange(2000).reshape(2, 1000), np.empty((2, 1), np.float32), 0
    for count in (3, 1, 700, 296):
        part = ids[:, past : past + count].copy()
        decoder.read(part, part, np.ones((2, past + count), np.int64), logits, 1, run_fallback)
        assert logits[:, 0].tolist() == ids[:, :past].sum(1).tolist()
        past += count


def test_a_step_appends_to_the_state_that_it_reads(tmp_path):
    compile_step(tmp_path, appended="other")
    with pytest.raises(qdq.QDQError, match="append to each state once"):
        _native.Decoder(qdq.load(tmp_path / "step.qdq")._loaded.model)
