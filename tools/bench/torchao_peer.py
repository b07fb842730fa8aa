"""torchao's static int8 (PT2E), frozen and compiled by Inductor ahead of time for each shape."""

from pathlib import Path
from typing import Any

import harness
import torch
import torch._inductor
import workload
from workload import Batch, Data, Model, Predict


def _quantize(model: Model, data: Data, reduce_range: bool) -> Any:
    from torchao.quantization.pt2e import quantize_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    shapes = [{0: torch.export.Dim.DYNAMIC} for _ in data.timed]
    program = torch.export.export(workload.Logits(model), data.timed, dynamic_shapes=shapes)
    config = x86.get_default_x86_inductor_quantization_config(reduce_range=reduce_range)
    quantizer = x86.X86InductorQuantizer().set_global(config)
    observed = quantize_pt2e.prepare_pt2e(program.module(check_guards=False), quantizer)
    for batch in data.calibration:
        observed(*batch)
    return quantize_pt2e.convert_pt2e(observed)


@torch.no_grad()
def prepare(model: Model, data: Data, setup: str, folder: Path) -> None:
    quantized = _quantize(model, data, reduce_range=setup == "7-bit")
    # Between its int8 layers, a CNN has next to no float work to speed up.
    uses_bf16 = "avx512_bf16" in harness.describe_cpu() and model not in workload.CONVOLUTIONAL
    for size in workload.BATCH_SIZES:
        example = data.get_timed(size)
        # Decomposing under autocast writes its casts into the graph.
        with torch.autocast("cpu", enabled=uses_bf16):
            program = torch.export.export(quantized, example).run_decompositions({})
        torch._inductor.aoti_compile_and_package(
            program,
            package_path=str(folder / f"batch-{size}.pt2"),
            inductor_configs={"freezing": True},
        )


def load(setup: str, folder: Path, example: Batch | None) -> Predict:
    assert example, "the code is compiled for fixed shapes"
    # In place of tcmalloc, which PyTorch's tuning guide asks for.
    harness.keep_freed_memory()
    compiled: Predict = torch._inductor.aoti_load_package(folder / f"batch-{len(example[0])}.pt2")
    return compiled
