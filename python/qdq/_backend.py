"""The `qdq` backend of `torch.compile`, which PyTorch finds by its entry point."""

import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from qdq import _torch as internals
from qdq._checksums import compute_checksums
from qdq._compile import CompileOptions
from qdq._model import QuantizedModel
from qdq._quantize import compile_model
from qdq._tensors import StrPath, name_autocast
from qdq.errors import QDQError


def _add_weight(root: torch.nn.Module, name: str, weight: Tensor) -> None:
    """Under its name in the user's model, by which a recipe selects its layer."""
    *path, leaf = name.split(".")
    for part in path:
        if not isinstance(getattr(root, part, None), torch.nn.Module):
            root.add_module(part, torch.nn.Module())
        root = getattr(root, part)
    root.register_buffer(leaf, weight.detach())


class _Graph:
    """A captured graph, whose arguments are weights, sizes, tensors and other numbers."""

    def __init__(self, module: torch.fx.GraphModule) -> None:
        self.run = module.forward
        self.weights = internals.name_graph_weights(module)
        nodes = module.graph.find_nodes(op="placeholder")
        examples = dict(enumerate(node.meta["example_value"] for node in nodes))
        self.tensors = [
            place
            for place, example in examples.items()
            if isinstance(example, Tensor) and place not in self.weights
        ]
        axes = {
            str(size): (place, axis)
            for place in self.tensors
            for axis, size in enumerate(examples[place].shape)
        }
        numbers = {p: str(x) for p, x in examples.items() if not isinstance(x, Tensor)}
        self.sizes = {place: axes[name] for place, name in numbers.items() if name in axes}
        self.constants = [place for place in numbers if place not in self.sizes]


class _Model(torch.nn.Module):
    """The graph as a model that owns its weights, and takes only the other tensors."""

    def __init__(self, graph: _Graph, arguments: Sequence[Any]) -> None:
        super().__init__()
        self._graph = graph
        self._numbers = [None if isinstance(each, Tensor) else each for each in arguments]
        for place, name in graph.weights.items():
            _add_weight(self, name, arguments[place])

    def forward(self, *tensors: Tensor) -> Any:
        arguments: list[Any] = list(self._numbers)
        for place, tensor in zip(self._graph.tensors, tensors, strict=True):
            arguments[place] = tensor
        for place, name in self._graph.weights.items():
            arguments[place] = self.get_buffer(name)
        for place, (source, axis) in self._graph.sizes.items():
            arguments[place] = arguments[source].size(axis)
        return self._graph.run(*arguments)


class _WithoutGradient(torch.autograd.Function):
    """Or else the layers before a graph would silently not learn."""

    @staticmethod
    def forward(ctx: Any, run: Callable[[], Sequence[Any]], *sources: Tensor) -> tuple[Any, ...]:
        return tuple(run())

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> NoReturn:
        raise QDQError("the qdq backend is for inference; to train, use qdq.prepare")


class _CompiledGraph:
    """Compiles at the first call, since one graph may serve many modules, whose weights change."""

    def __init__(self, graph: _Graph, recipe: StrPath | None, is_frozen: bool) -> None:
        self._graph, self._recipe, self._is_frozen = graph, recipe, is_frozen
        self._lock = threading.Lock()
        self._models: dict[tuple[Any, ...], tuple[list[int], QuantizedModel]] = {}

    def _compile(self, arguments: Sequence[Any], autocast: torch.dtype | None) -> QuantizedModel:
        example = tuple(arguments[place] for place in self._graph.tensors)
        options = CompileOptions(self._recipe, None, name_autocast(autocast), progress=False)
        model = _Model(self._graph, arguments)
        try:
            return QuantizedModel(compile_model(model, example, None, options, autocast))
        except QDQError as error:
            if "there is no calibration data" not in str(error):
                raise
        raise QDQError(
            f"the recipe '{self._recipe}' needs calibration, for which torch.compile has no "
            "place; use a preset, a recipe with dynamic ranges, or qdq.quantize"
        )

    def _get_model(self, arguments: Sequence[Any]) -> QuantizedModel:
        weights = [arguments[place] for place in self._graph.weights]
        kind = weights[0].device.type
        autocast = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
        key = (*map(id, weights), *(arguments[place] for place in self._graph.constants))
        # Only reading finds every write: PyTorch does not see one through a raw pointer, as when
        # a CUDA graph replays an optimizer's step.
        state = [] if self._is_frozen else compute_checksums(weights)
        with self._lock:
            known = self._models.get(key)
            if known is None:
                weakref.finalize(weights[0], self._models.pop, key, None)
            if known is None or known[0] != state:
                known = self._models[key] = state, self._compile(arguments, autocast)
        return known[1]

    def __call__(self, *arguments: Any) -> Any:
        model = self._get_model(arguments)
        tensors = [arguments[place] for place in self._graph.tensors]
        if not torch.is_grad_enabled():
            return model(*tensors)
        sources = [each for each in arguments if isinstance(each, Tensor)]
        return _WithoutGradient.apply(lambda: model(*tensors), *sources)


def compile_graph(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Quantize one graph. A graph without weights has nothing to quantize, and stays as it is."""
    if mode not in (None, "default"):
        raise QDQError(f"the qdq backend has no mode '{mode}'; pass options={{'recipe': ...}}")
    defaults = {"recipe": "w8a8-dynamic", "frozen": False}
    settings: dict[str, Any] = {**defaults, **(options or {})}
    if unknown := sorted(settings.keys() - defaults.keys()):
        raise QDQError(
            f"the qdq backend has no option '{unknown[0]}'; its options are 'recipe' and 'frozen'"
        )
    if not isinstance(settings["frozen"], bool):
        raise QDQError(f"the option 'frozen' must be True or False, not {settings['frozen']!r}")
    graph = _Graph(module)
    if not graph.weights:
        return module.forward
    return _CompiledGraph(graph, settings["recipe"], settings["frozen"])
