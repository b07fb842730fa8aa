"""Between the arguments and results of `forward` and the named tensors of compiled code."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from qdq._fallback import decode
from qdq._tensors import dense
from qdq._torch import TreeSpec, load_tree
from qdq.errors import QDQError

Batch = torch.Tensor | tuple[Any, ...] | list[Any] | Mapping[str, Any]
Arguments = tuple[tuple[Any, ...], dict[str, Any]]

_NO_DEFAULT = object()


def split_batch(batch: object, what: str) -> Arguments:
    """Return the positional and the keyword arguments that a batch stands for."""
    if isinstance(batch, torch.Tensor):
        return (batch,), {}
    if isinstance(batch, Mapping):
        return (), dict(batch)
    if isinstance(batch, tuple | list):
        return tuple(batch), {}
    raise QDQError(
        f"{what} must be a tensor, a tuple of arguments or a mapping of keyword arguments, "
        f"but is {type(batch).__name__}"
    )


def require_batches(batches: object, what: str) -> None:
    if isinstance(batches, torch.Tensor | Mapping | str) or not isinstance(
        batches, Iterable | torch.utils.data.Dataset
    ):
        raise QDQError(
            f"{what} must be an iterable of batches, such as [batch], "
            f"but is {type(batches).__name__}"
        )


def _equals(value: object, constant: object) -> bool:
    return isinstance(value, bool | int | float | str | None) and value == constant


@dataclass(frozen=True)
class _Parameter:
    tree: TreeSpec
    leaves: list[dict[str, Any]]
    is_leaf: bool


class CallSpec:
    """The calling convention of an exported model."""

    def __init__(self, text: str) -> None:
        spec = json.loads(text)
        stated = spec.get("parameters", {})
        self._positional: list[str] = stated.get("positional", spec["forward_arg_names"])
        self._defaults: dict[str, Any] = stated.get("defaults", {})
        # For a language model: its settings, or the reason why it cannot generate.
        self.generation: dict[str, Any] | None = stated.get("generation")
        self._outputs: list[dict[str, Any]] = spec["outputs"]
        self._output_tree = load_tree(spec["out_spec"])

        trees = [tree for half in load_tree(spec["in_spec"]).children() for tree in half.children()]
        leaves = iter(spec["inputs"])
        self._parameters = {
            name: _Parameter(tree, [next(leaves) for _ in range(tree.num_leaves)], tree.is_leaf())
            for name, tree in zip(spec["forward_arg_names"], trees, strict=True)
        }

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        """Name the tensors of a call. The runtime knows which of them may be missing."""
        values = name_arguments(self._positional, args, kwargs)
        for name, value in values.items():
            if name in self._parameters:
                continue
            if not _equals(value, self._defaults.get(name, _NO_DEFAULT)):
                raise QDQError(
                    f"the model was compiled without the argument '{name}'; "
                    f"it takes {_quote(self._parameters)}"
                )

        tensors: dict[str, torch.Tensor] = {}
        for name, parameter in self._parameters.items():
            if name in values:
                self._bind_leaves(name, values[name], tensors)
            elif any(leaf["kind"] != "tensor" for leaf in parameter.leaves):
                if name not in self._defaults:
                    raise QDQError(f"the argument '{name}' is missing")
                self._bind_leaves(name, self._defaults[name], tensors)
        return tensors

    def _bind_leaves(self, name: str, argument: object, tensors: dict[str, torch.Tensor]) -> None:
        parameter = self._parameters[name]
        try:
            values = [argument] if parameter.is_leaf else parameter.tree.flatten_up_to(argument)
        except ValueError as error:
            raise QDQError(f"the argument '{name}' differs from the example: {error}") from None
        for leaf, value in zip(parameter.leaves, values, strict=True):
            if leaf["kind"] == "tensor":
                tensors[leaf["name"]] = dense(value, f"input '{leaf['name']}'")
            elif not _equals(value, constant := decode(leaf, [])):
                shown = "a tensor" if isinstance(value, torch.Tensor) else repr(value)
                raise QDQError(
                    f"the model was compiled for {leaf['name']}={constant!r}, but got {shown}"
                )

    def wrap(self, tensors: list[torch.Tensor]) -> Any:
        """Put the outputs in the structure that the model returned."""
        remaining = iter(tensors)

        def get(leaf: dict[str, Any]) -> Any:
            if leaf["kind"] == "tensor":
                return next(remaining)
            return next(remaining).item() if leaf["kind"] == "number" else decode(leaf, [])

        return self._output_tree.unflatten([get(leaf) for leaf in self._outputs])


class PlainCallSpec:
    """The calling convention of IR that did not come from PyTorch: tensors in and out."""

    generation = None

    def __init__(self, names: list[str]) -> None:
        self._names = names

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        values = name_arguments(self._names, args, kwargs)
        return {name: dense(value, f"input '{name}'") for name, value in values.items()}

    def wrap(self, tensors: list[torch.Tensor]) -> Any:
        return tensors[0] if len(tensors) == 1 else tuple(tensors)


def name_arguments(
    positional: list[str], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    if len(args) > len(positional):
        raise QDQError(
            f"the model takes {_quote(positional)} by position, but got {len(args)} arguments"
        )
    values = dict(zip(positional, args, strict=False))
    if twice := values.keys() & kwargs.keys():
        raise QDQError(f"got {_quote(twice)} both by position and by keyword")
    return values | dict(kwargs)


def _quote(names: Collection[str]) -> str:
    return ", ".join(f"'{name}'" for name in names) or "nothing"
