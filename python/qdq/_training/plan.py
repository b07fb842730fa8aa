"""What a prepared model holds besides its own modules."""

import contextlib
import enum
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from qdq._training.identity import Call
from qdq._training.quantizer import BATCH_NORM_FROZEN, RANGE_FROZEN, STARTED, Quantizer
from qdq._training.ranks import merge_ranges

if TYPE_CHECKING:
    from qdq._training.layouts import Layout


class Task(enum.Enum):
    """Why the model is being called."""

    USE = enum.auto()
    CALIBRATE = enum.auto()
    CONVERT = enum.auto()
    EXPORT_ONNX = enum.auto()


@dataclass(frozen=True)
class Schedule:
    start: float = 0
    freeze_ranges: float | None = None
    freeze_batch_norm: float | None = None

    def get_stage(self, epoch: float) -> int:
        epochs = {
            STARTED: self.start,
            RANGE_FROZEN: self.freeze_ranges,
            BATCH_NORM_FROZEN: self.freeze_batch_norm,
        }
        return sum(bit for bit, first in epochs.items() if first is not None and epoch >= first)


@dataclass(eq=False)
class Site:
    """A quantizer, and how many operands of the plan's calls share it."""

    name: str
    quantizer: Quantizer
    num_readers: int = 0


@dataclass(eq=False)
class Plan:
    syncs_ranges: bool
    schedule: Schedule = field(default_factory=Schedule)
    sites: list[Site] = field(default_factory=list)
    # By the name of each call that was foreseen, the sites of its operands.
    calls: dict[str, list[Site | None]] = field(default_factory=dict)
    task: Task = Task.USE
    # Whether the recipe reaches more than the factors of products, as a MASE config does.
    selects_operators: bool = False
    # The sites that a conversion met, and that had never seen data.
    uncalibrated: list[str] = field(default_factory=list)
    # Whether a quantizer has a `correction`.
    corrects_biases: bool = False
    # By the path of a module and a family, such as `fc.linear`.
    foreseen: dict[str, list[Call]] = field(default_factory=dict)
    # The paths of the modules whose own code has nothing to intercept.
    quiet: set[str] = field(default_factory=set)
    # The kinds of arguments with which the model has run once, with all of its modules watched.
    watched: set[Any] = field(default_factory=set)
    # What put the sites here. None in a pickle of version 1.
    layout: "Layout | None" = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"quiet": set(), "watched": set(), "foreseen": {}} | state)
        # Version 1 knew calls only by their order.
        for name in () if "foreseen" in state else self.calls:
            self.foreseen.setdefault(name.rstrip("0123456789"), []).append(Call(name))

    def set_epoch(self, epoch: float) -> None:
        for site in self.sites:
            site.quantizer.set_stage(self.schedule.get_stage(epoch))

    def sync_ranges(self, only_training: bool) -> None:
        if not (self.syncs_ranges and dist.is_available() and dist.is_initialized()):
            return
        quantizers = [
            each
            for each in (site.quantizer for site in self.sites)
            if not (each.scheme.is_weight or each.scheme.is_dynamic or each.stage.is_meta)
            and ((each.training and each.is_started) or not only_training)
        ]
        if quantizers and dist.get_world_size() > 1:
            merge_ranges(quantizers)


class Quantizers(torch.nn.ModuleDict):
    """The child `qdq` of a module whose calls are quantized."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan = plan


def find_plans(model: torch.nn.Module) -> list[Plan]:
    return list({each.plan: None for each in model.modules() if isinstance(each, Quantizers)})


@contextlib.contextmanager
def doing(task: Task, plans: list[Plan]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for plan in plans:
            undo.callback(setattr, plan, "task", plan.task)
            plan.task, plan.uncalibrated = task, []
        yield
