"""Between the arguments and results of `forward` and the named tensors of compiled code."""

import json
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import torch

from qdq import _torch as internals
from qdq._fallback import decode
from qdq._hub import inputs as hub_inputs
from qdq._tensors import Arguments, dense
from qdq.errors import QDQError


class _Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


Batch = torch.Tensor | tuple[Any, ...] | list[Any] | Mapping[str, Any] | _Dataclass
Run = Callable[[dict[str, torch.Tensor]], list[torch.Tensor]]

_NO_DEFAULT = object()


def split_batch(batch: object, what: str) -> Arguments:
    """Return the positional and the keyword arguments that a batch stands for."""
    if isinstance(batch, torch.Tensor):
        return (batch,), {}
    if isinstance(batch, Mapping):
        return (), dict(batch)
    if isinstance(batch, tuple | list):
        return tuple(batch), {}
    if internals.is_plain_dataclass(batch):
        return (batch,), {}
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
    """1, 1.0 and True differ, as they give tensors of other dtypes."""
    if isinstance(value, float) and isinstance(constant, float):
        is_same_sign = math.copysign(1, value) == math.copysign(1, constant)
        return (value == constant and is_same_sign) or (math.isnan(value) and math.isnan(constant))
    is_same_kind = isinstance(value, type(constant)) and (type(value) is bool) == (
        type(constant) is bool
    )
    return is_same_kind and value == constant


def _is_class(leaf: dict[str, Any]) -> bool:
    return bool(leaf["name"].endswith(f"[{internals.CLASS_KEY}]"))


def _overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    def get_span(tensor: torch.Tensor) -> range:
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        size = (last + 1) * tensor.element_size() if tensor.numel() else 0
        return range(tensor.data_ptr(), tensor.data_ptr() + size)

    a, b = get_span(first), get_span(second)
    return max(a.start, b.start) < min(a.stop, b.stop)


@dataclass(frozen=True)
class _Parameter:
    tree: internals.TreeSpec
    leaves: list[dict[str, Any]]
    is_leaf: bool


class CallSpec:
    """The calling convention of an exported model."""

    def __init__(self, text: str) -> None:
        spec = json.loads(text)
        stated = spec.get("parameters", {})
        self._positional: list[str] = stated.get("positional", spec["forward_arg_names"])
        self._defaults: dict[str, Any] = stated.get("defaults", {})
        self._defaults |= {
            n: float(x) for n, x in self._defaults.items() if n in stated.get("floats", ())
        }
        # An artifact that lists no floats has 2 for a default of 2.0.
        self._knows_floats = "floats" in stated
        # For a language model: its settings, or the reason why it cannot generate.
        self.generation: dict[str, Any] | None = stated.get("generation")
        # What `describe_model` found.
        self.pretrained: dict[str, Any] | None = stated.get("pretrained")
        self.sentence_model: dict[str, Any] | None = stated.get("sentence_model")
        self._keywords: list[str] = stated.get("keywords", [])
        # The dtype and rank of each tensor that may be left out.
        self._ignored: dict[str, list[Any]] = stated.get("ignored", {})
        self._depends_on_key_order: bool = stated.get("depends_on_key_order", False)
        self._depends_on_strides: bool = stated.get("depends_on_strides", False)
        # The models of transformers give the same for any strides.
        self._depends_on_strides &= self.pretrained is None
        # The inputs that the model changes in place. Their new values are the last results.
        self._mutated: list[str] = spec.get("mutated", [])
        self._outputs: list[dict[str, Any]] = spec["outputs"]
        self._output_tree = internals.load_tree(spec["out_spec"])
        self._takes_dataclasses = internals.CLASS_KEY in spec["in_spec"]
        self._classes: dict[str, type] = {}
        if internals.CLASS_KEY in spec["out_spec"]:
            constants = [leaf.get("value") for leaf in self._outputs]
            internals.unpack_dataclasses(self._output_tree.unflatten(constants), self._find_class)

        halves = internals.load_tree(spec["in_spec"]).children()
        trees = [tree for half in halves for tree in half.children()]
        leaves = iter(spec["inputs"])
        self._parameters = {
            name: _Parameter(tree, [next(leaves) for _ in range(tree.num_leaves)], tree.is_leaf())
            for name, tree in zip(spec["forward_arg_names"], trees, strict=True)
        }

    def _find_class(self, name: str) -> type:
        """Once, as another class may take the name later."""
        if name not in self._classes:
            self._classes[name] = internals.find_dataclass(name)
        return self._classes[name]

    def call(self, run: Run, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        """Do what the model's `forward` does, with `run` for its tensors."""
        given = self._name_tensors(args, kwargs)
        inputs = self._make_dense(given)
        for name in self._mutated:
            for other in given.keys() - {name} if name in given else ():
                if _overlap(given[name], given[other]):
                    raise QDQError(
                        f"the model changes input '{name}' in place, which shares memory with "
                        f"input '{other}'; pass a clone"
                    )
        results = iter(run(inputs))
        returned = self._output_tree.unflatten([_get_output(x, results) for x in self._outputs])
        for name, changed in zip(self._mutated, results, strict=True):
            with torch.inference_mode(given[name].is_inference()), torch.no_grad():
                given[name].copy_(changed)
        if self.pretrained and kwargs.get("return_dict") is False and hasattr(returned, "to_tuple"):
            return returned.to_tuple()
        return (
            internals.unpack_dataclasses(returned, self._find_class) if self._classes else returned
        )

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        """Name the tensors of a call. The runtime knows which of them may be missing."""
        return self._make_dense(self._name_tensors(args, kwargs))

    def fill_mapping(self, name: str, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """Return the argument `name`, a flat dict, with `tensors` and the example's constants."""
        parameter = self._parameters[name]
        leaves = parameter.tree.unflatten(list(range(len(parameter.leaves))))
        kinds = {key: parameter.leaves[number] for key, number in leaves.items()}
        return {k: tensors[k] if x["kind"] == "tensor" else decode(x, []) for k, x in kinds.items()}

    def _make_dense(self, given: dict[str, Any]) -> dict[str, torch.Tensor]:
        tensors = {name: dense(value, f"input '{name}'") for name, value in given.items()}
        for name, (dtype, rank) in self._ignored.items():
            x = tensors.get(name)
            if x is not None and (str(x.dtype), x.dim()) != (dtype, rank):
                raise QDQError(
                    f"input '{name}' must be {dtype} with {rank} axes, or be left out, "
                    f"but is {x.dtype} of the shape {list(x.shape)}"
                )
        for name, x in given.items() if self._depends_on_strides else ():
            if not x.is_contiguous():
                raise QDQError(
                    f"input '{name}' must be contiguous, since the model depends on strides: it "
                    "reads them, or changes in place what may be a view or a copy"
                )
        return tensors

    def _name_tensors(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        values = name_arguments(self._positional, args, kwargs)
        if self.pretrained:
            values = hub_inputs.adapt_arguments(values, self._parameters)
        elif self.sentence_model:
            values = hub_inputs.adapt_features(values)
        if self._takes_dataclasses:
            values = internals.pack_dataclasses(values)
        for name, value in values.items():
            if name in self._parameters:
                continue
            default = self._defaults.get(name, _NO_DEFAULT)
            if not self._knows_floats and type(default) is int and isinstance(value, float):
                default = float(default)
            if not _equals(value, default):
                raise QDQError(
                    f"the model was compiled without the argument '{name}'; "
                    f"it takes {_quote(self._parameters)}"
                )

        tensors: dict[str, Any] = {}
        for name, parameter in self._parameters.items():
            if name in values:
                self._bind_leaves(name, values[name], tensors)
            elif not parameter.leaves or any(leaf["kind"] != "tensor" for leaf in parameter.leaves):
                if name not in self._defaults:
                    raise QDQError(f"the argument '{name}' is missing")
                self._bind_leaves(name, self._defaults[name], tensors)
        if self._depends_on_key_order:
            self._check_key_order(values)
        return tensors

    def _check_key_order(self, values: dict[str, Any]) -> None:
        named = {*self._positional, *self._keywords}
        rest = (self._parameters.keys() & values.keys()) - named
        keywords = ([name for name in each if name in rest] for each in (self._parameters, values))
        orders = [("the keyword arguments", *keywords)]
        for name in self._parameters.keys() & values.keys():
            trees = self._parameters[name].tree, internals.get_structure(values[name])
            pairs = zip(*map(internals.list_keys, trees), strict=False)
            orders += [(f"the keys in '{name}'", *pair) for pair in pairs]
        for what, expected, actual in orders:
            if expected != actual:
                raise QDQError(
                    f"the model depends on the order of {what}, which must be {_quote(expected)}, "
                    f"but is {_quote(actual)}"
                )

    def _bind_leaves(self, name: str, argument: object, tensors: dict[str, Any]) -> None:
        parameter = self._parameters[name]
        try:
            values = [argument] if parameter.is_leaf else parameter.tree.flatten_up_to(argument)
        except ValueError as error:
            raise QDQError(f"the argument '{name}' differs from the example: {error}") from None
        for leaf, value in zip(parameter.leaves, values, strict=True):
            if leaf["kind"] == "tensor":
                tensors[leaf["name"]] = value
                continue
            constant = decode(leaf, [])
            if _is_class(leaf):
                # The class of a script is in another module where the script is imported.
                value, constant = (str(each).partition(":")[2] for each in (value, constant))
            if not _equals(value, constant):
                shown = "a tensor" if isinstance(value, torch.Tensor) else repr(value)
                raise QDQError(
                    f"the model was compiled for {leaf['name']}={constant!r}, but got {shown}"
                )


def _get_output(leaf: dict[str, Any], results: Iterator[torch.Tensor]) -> Any:
    if leaf["kind"] == "tensor":
        return next(results)
    return next(results).item() if leaf["kind"] == "number" else decode(leaf, [])


class PlainCallSpec:
    """The calling convention of IR that did not come from PyTorch: tensors in and out."""

    generation = pretrained = None

    def __init__(self, names: list[str]) -> None:
        self._names = names

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        values = name_arguments(self._names, args, kwargs)
        return {name: dense(value, f"input '{name}'") for name, value in values.items()}

    def call(self, run: Run, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        tensors = run(self.bind(args, kwargs))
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
