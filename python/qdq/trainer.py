"""Support for the `Trainer` of Hugging Face's transformers."""

from typing import Any

from transformers import TrainerCallback

from qdq._training.api import set_epoch

__all__ = ["ScheduleCallback"]


class ScheduleCallback(TrainerCallback):  # type: ignore[misc]
    """Keeps a prepared model at the trainer's epoch, step by step."""

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        set_epoch(kwargs["model"], state.epoch or 0)
