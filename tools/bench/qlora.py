"""QLoRA on SmolLM2 with peft and `Trainer`, over QDQ's 4-bit layers and over bitsandbytes'."""

import functools
import statistics
import tempfile
from typing import Any

import torch
import workload
from harness import alternate, get_ratio, print_table, start_workers, time_call, wait_until_idle
from options import Options

import qdq

_LIBRARIES = "bitsandbytes", "QDQ"
_BATCH_SIZE, _STEPS = 2, 16


def _read_rows(count: int, is_held_out: bool) -> list[dict[str, torch.Tensor]]:
    sentences = workload.split_corpus()[1] if is_held_out else workload.read_other_topics()
    ids, _ = workload.join_sentences(workload.SMOLLM, sentences, count)
    return [{"input_ids": row, "labels": row} for row in ids]


@functools.cache
def _load(library: str) -> Any:
    import peft

    transformers = workload.import_transformers()
    if library == "QDQ":
        model = qdq.nn.freeze_4bit(workload.SMOLLM.load(), skip="lm_head")
    else:
        config = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
        model = workload.SMOLLM.load(quantization_config=config, device_map="cpu")
    torch.manual_seed(0)
    config = peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear")
    return peft.get_peft_model(model, config).train()


def _fine_tune(library: str) -> tuple[float, float]:
    """Return the loss on held-out text, before and after."""
    transformers = workload.import_transformers()
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=_BATCH_SIZE,
            num_train_epochs=1,
            learning_rate=1e-3,
            use_cpu=True,
            disable_tqdm=True,
        )
        rows = _read_rows(_BATCH_SIZE * _STEPS, is_held_out=False), _read_rows(8, is_held_out=True)
        trainer = transformers.Trainer(_load(library), arguments, None, *rows)
        trainer.remove_callback(transformers.PrinterCallback)
        before = trainer.evaluate()["eval_loss"]
        trainer.train()
        return before, trainer.evaluate()["eval_loss"]


def _time_step(library: str) -> float:
    model, (ids, _) = _load(library).train(), workload.fill_rows(workload.SMOLLM, _BATCH_SIZE)
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 0)

    def step() -> None:
        model(input_ids=ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    seconds = time_call(step)
    wait_until_idle()
    return seconds


def report(options: Options) -> None:
    with start_workers(_LIBRARIES) as workers:
        losses = {name: worker.run(_fine_tune, name) for name, worker in workers.items()}
        turns = {name: functools.partial(x.run, _time_step, name) for name, x in workers.items()}
        times = alternate(turns, options.rounds)
    rows = [
        [
            name,
            *(f"{loss:.4f}" for loss in losses[name]),
            f"{statistics.median(each):.2f} s",
            f"{get_ratio(times[_LIBRARIES[0]], each):.2f}x",
        ]
        for name, each in times.items()
    ]
    step = f"Step at {_BATCH_SIZE}x{workload.LENGTH}"
    print_table(["4-bit layers", "Loss before", f"After {_STEPS} steps", step, "Speed"], rows)
