"""Tells a model's caches from state that it carries from call to call."""

import contextlib
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qdq import _torch as internals
from qdq._snapshot import Change, preserve
from qdq._tensors import Arguments
from qdq.errors import QDQError

# How many calls a counter skips, to get past a warm-up.
_LONG_TIME = 1_000_003


def get_python_random_state() -> object:
    """An export freezes what these generators give, unlike PyTorch's."""
    _, words, *rest = np.random.get_state()
    return random.getstate(), np.asarray(words).tobytes(), rest


def _vary(example: Arguments, gain: int) -> Arguments:
    """Integers may be indices, so they only change places or become the least of them."""

    def vary(tensor: Tensor) -> Tensor:
        rolled = tensor.flatten().roll(1).view_as(tensor)
        if tensor.is_floating_point():
            return (rolled + 1) * gain
        return rolled if gain > 0 or not tensor.numel() else tensor.min().expand_as(tensor)

    varied: Arguments = internals.map_tensors(vary, example)
    return varied


def _lengthen(example: Arguments) -> Arguments:
    longer: Arguments = internals.map_tensors(
        lambda x: torch.cat([x, x]) if x.dim() else x, example
    )
    return longer


def _advance_counters(changes: list[Change]) -> None:
    for change in changes:
        entries = change.table.read()
        for key in change.keys:
            old, new = change.before.get(key), change.after.get(key)
            if type(old) in (int, float) and type(new) in (int, float):
                entries[key] = new + (new - old) * _LONG_TIME  # type: ignore[operator]
        change.table.write(entries)


def _agree(first: Any, second: Any) -> bool:
    def is_close(a: object, b: object) -> bool:
        if not isinstance(a, Tensor) or not isinstance(b, Tensor):
            return type(a) is type(b) and (a == b or not isinstance(a, int | float | str))
        if (a.shape, a.dtype) != (b.shape, b.dtype) or not a.is_floating_point():
            return a.equal(b)
        # A cache that has grown may have been computed in another order.
        typical = a.nan_to_num(0, 0, 0).abs().mean().nan_to_num(0)
        return a.allclose(b, 0, 4 * torch.finfo(a.dtype).eps * float(typical), equal_nan=True)

    leaves = [internals.get_leaves(each) for each in (first, second)]
    return len(leaves[0]) == len(leaves[1]) and all(map(is_close, *leaves))


def _remembers(model: torch.nn.Module, example: Arguments, autocast: torch.dtype | None) -> bool:
    """Whether the example gives another result after other calls than it does at first."""
    devices = {x.get_device() for x in internals.get_tensors(example) if x.is_cuda}

    def call(arguments: Arguments, seed: int) -> Any:
        args, kwargs = internals.unpack_dataclasses(internals.map_tensors(Tensor.clone, arguments))
        torch.default_generator.manual_seed(seed)
        for device in devices:
            torch.cuda.default_generators[device].manual_seed(seed)
        result = internals.pack_dataclasses(model(*args, **kwargs))
        return internals.map_tensors(Tensor.clone, result)

    def call_after(others: list[Arguments], *, waits_long: bool = False) -> list[Any]:
        with preserve(model) as snapshot, snapshot.guard_tensors():
            for other in others:
                # The model need not take such inputs.
                with contextlib.suppress(Exception):
                    call(other, seed=1)
            results = [call(example, seed=0)]
            if waits_long:
                _advance_counters(snapshot.find_changes())
                results.append(call(example, seed=0))
            return results

    with torch.no_grad(), torch.random.fork_rng(devices), internals.trace_autocast(autocast):
        try:
            (first,) = call_after([])
        except Exception:
            # As for devices that disagree. Then PyTorch has no result to differ from.
            return False
        try:
            later = call_after([_vary(example, 3), _vary(example, -2)])
            later += call_after([_lengthen(example)])
            later += call_after([], waits_long=True)
        except Exception:
            return True
    return not all(_agree(first, each) for each in later)


def require_stateless(
    model: torch.nn.Module, example: Arguments, autocast: torch.dtype | None, changed: Sequence[str]
) -> None:
    """`changed` names what a trace has changed, which may be a mere cache or a record."""
    # An example of zeros may hide the difference.
    if changed and any(_remembers(model, x, autocast) for x in (example, _vary(example, 2))):
        names = ", ".join(f"'{name}'" for name in changed[:5])
        raise QDQError(
            f"the model's result depends on its earlier calls, which change {names}, but a "
            "compiled model keeps no state between calls; pass the state in and return it"
        )
