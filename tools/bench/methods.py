"""What the calibration methods, SmoothQuant and GPTQ do for one calibrated range."""

import engines
import torch
import workload
from harness import print_table
from options import Options
from qdq_engine import name_inputs
from workload import SENTENCES

import qdq

_RECIPES = {
    **{
        method: f'activations.calibration = "{method}"'
        for method in ("min-max", "percentile", "mse", "entropy")
    },
    "mse, smoothing 0.9, GPTQ": (
        'weights.rounding = "gptq"\nactivations = { calibration = "mse", smoothing = 0.9 }'
    ),
}


@torch.no_grad()
def report_labels(options: Options) -> None:
    model, path, rows = SENTENCES.load(), options.cache / "recipe.toml", []
    unseen = list(map(name_inputs, workload.pad_sentences(SENTENCES, workload.read_other_topics())))
    expected = torch.cat([model(**batch).logits for batch in unseen])
    seen = list(map(name_inputs, workload.load_data(SENTENCES, options.cache).calibration))
    for title, text in _RECIPES.items():
        path.write_text(text)
        fast = qdq.quantize(model, seen[0], path, seen)
        error = engines.compare((fast(**batch).logits for batch in unseen), expected)
        rows.append([title, f"{error.same_top:.2%}", f"{error.rms:.3f}"])
    print_table([f"DistilBERT, {len(expected)} sentences", "Same label", "RMS logit error"], rows)
