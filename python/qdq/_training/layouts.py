"""Puts a plan's quantizers into a model, as the pass or as an older checkpoint lays them out."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from qdq import _torch as internals
from qdq._training import stamps
from qdq._training.plan import Plan, Quantizers, Site
from qdq._training.quantizer import Quantizer
from qdq._training.scheme import Scheme
from qdq._training.stateless import create_quantizer
from qdq.errors import QDQError

_CHILD = "qdq"
_CONTAINERS = torch.nn.Sequential | torch.nn.ModuleList | torch.nn.ModuleDict


@dataclass(frozen=True)
class Place:
    """Of one quantizer."""

    name: str
    scheme: Scheme
    device: str
    # Paths in the model.
    holder: str
    weight: str | None


def _find_holder(caller: torch.nn.Module, name: str) -> torch.nn.Module:
    """A container would take one more child for one of its items."""
    for module in caller.modules():
        if not isinstance(module, _CONTAINERS) and not hasattr(module, _CHILD):
            return module
    raise QDQError(f"the module that calls '{name}' cannot hold a child named '{_CHILD}'")


def _find_weight(model: torch.nn.Module, name: str | None) -> Tensor | None:
    for get in (model.get_parameter, model.get_buffer):
        with contextlib.suppress(AttributeError):
            return get(name or "")
    return None


@dataclass(eq=False)
class Layout:
    """What the insertion pass decided. It names modules by their paths, and so can be stored."""

    recipe: str
    places: list[Place]
    # For each call, the number of each operand's place.
    calls: dict[str, list[int | None]]
    # The paths of the modules that ran, but for those that have to be watched in any case.
    unwatched: list[str]

    @staticmethod
    def read(
        decided: dict[str, Any],
        model: torch.nn.Module,
        callers: Mapping[str, torch.nn.Module],
        recipe: str,
        unwatched: list[str],
    ) -> "Layout":
        paths = {module: path for path, module in model.named_modules()}
        places = []
        for fields in decided["quantizers"]:
            call, device, weight = (fields.pop(key, None) for key in ("call", "device", "weight"))
            name, holder = f"{call}.{fields.pop('role')}", paths[_find_holder(callers[call], call)]
            places.append(Place(name, Scheme(**fields), device, holder, weight))
        calls = {call: decided["calls"].get(call, []) for call in callers}
        return Layout(recipe, places, calls, unwatched)

    def create(self, plan: Plan, model: torch.nn.Module) -> None:
        sites = []
        for place in self.places:
            quantizer = create_quantizer(place.scheme, torch.device(place.device))
            weight = _find_weight(model, place.weight)
            if weight is not None and place.scheme.is_weight:
                quantizer.suggest(weight)
            sites.append(Site(place.name, quantizer))
        self._install(plan, model, sites)

    def replace(self, plan: Plan, model: torch.nn.Module) -> None:
        """Quantizers that stay the same are kept, since an optimizer may hold their parameters."""
        known, sites = {site.name: site.quantizer for site in plan.sites}, []
        for place in self.places:
            quantizer = known.get(place.name)
            if quantizer is None or quantizer.scheme != place.scheme:
                # The model may have moved since it was planned.
                near = next(
                    model.get_submodule(place.holder).buffers(), plan.sites[0].quantizer.stage
                )
                quantizer = create_quantizer(place.scheme, near.device)
            sites.append(Site(place.name, quantizer))
        for module in list(model.modules()):
            if isinstance(getattr(module, _CHILD, None), Quantizers):
                delattr(module, _CHILD)
        self._install(plan, model, sites)

    def _install(self, plan: Plan, model: torch.nn.Module, sites: list[Site]) -> None:
        plan.sites, plan.layout = sites, self
        for call, numbers in self.calls.items():
            plan.calls[call] = [None if number is None else sites[number] for number in numbers]
            for site in filter(None, plan.calls[call]):
                site.num_readers += 1
        busy = {name.rpartition(".")[0] for name, operands in plan.calls.items() if any(operands)}
        plan.corrects_biases = any(each.scheme.correction_shape is not None for each in self.places)
        plan.quiet = set(self.unwatched) - busy
        for site, place in zip(sites, self.places, strict=True):
            holder, site.quantizer.recipe = model.get_submodule(place.holder), self.recipe
            if not hasattr(holder, _CHILD):
                holder.add_module(_CHILD, Quantizers(plan))
            children = getattr(holder, _CHILD)
            key = "_".join(site.name.split(".")[-2:])
            children[site.name.replace(".", "_") if key in children else key] = site.quantizer
            children.train(holder.training)
        plan.set_epoch(0)


@dataclass
class FollowCheckpoint:
    """A hook before `load_state_dict`, which gives the model the checkpoint's quantizers.

    It refuses those of another recipe before anything is loaded.
    """

    plan: Plan
    current: Layout
    version1: Layout | None

    def _follow(self, model: torch.nn.Module, layout: Layout | None) -> None:
        if layout is not None and layout is not self.plan.layout:
            layout.replace(self.plan, model)

    def __call__(
        self, model: torch.nn.Module, state: Mapping[str, Any], prefix: str, *_: Any
    ) -> None:
        before = self.plan.layout
        for key, stage in state.items():
            parts = key.removeprefix(prefix).split(".")
            if key.startswith(prefix) and parts[-3::2] == [_CHILD, "stage"] and not stage.is_meta:
                self._follow(model, self.current if stamps.read(stage) else self.version1)
                break
        try:
            for path, module in model.named_modules(prefix=prefix.removesuffix(".")):
                if isinstance(module, Quantizer):
                    module.check_checkpoint(state, f"{path}.", internals.get_metadata(state, path))
        except QDQError:
            self._follow(model, before)
            raise


def install_layout(
    plan: Plan, model: torch.nn.Module, layout: Layout, version1: Layout | None
) -> None:
    layout.create(plan, model)
    model.register_load_state_dict_pre_hook(FollowCheckpoint(plan, layout, version1))  # type: ignore[no-untyped-call]
