"""What modules, wrappers and devices do not show in public."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import torch


def share_members(module: torch.nn.Module, source: torch.nn.Module) -> None:
    """Give `module` the very tables of children and tensors that `source` has."""
    for name in ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set"):
        vars(module)[name] = vars(source)[name]


def get_buffers(module: torch.nn.Module) -> dict[str, Any]:
    """A module's own, by name. Reading them as attributes takes several times as long."""
    return module._buffers


def get_parameters(module: torch.nn.Module) -> dict[str, Any]:
    return module._parameters


def get_metadata(state: Any, prefix: str) -> dict[str, Any]:
    """What a state dict notes of a module, beside its tensors. A plain dict notes nothing."""
    noted: dict[str, Any] = getattr(state, "_metadata", {}).get(prefix.removesuffix("."), {})
    return noted


def is_batch_norm(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.nn.modules.batchnorm._BatchNorm)


def is_sharded(model: torch.nn.Module) -> bool:
    return any(hasattr(module, "_get_fsdp_state") for module in model.modules())


def _is_fsdp_hook(hook: Any) -> bool:
    function = getattr(hook, "hook", hook)
    return getattr(function, "__module__", "").startswith("torch.distributed.")


@contextlib.contextmanager
def without_sharding(model: torch.nn.Module) -> Iterator[None]:
    """Take FSDP2's classes, hooks and marks off the modules for a while. The shards stay."""
    with contextlib.ExitStack() as undo:
        units = [each for each in model.modules() if hasattr(each, "_get_fsdp_state")]
        for module in units:
            sharded: Any = module
            # The root keeps its parameters whole after a call without a backward pass.
            sharded.reshard()
            undo.callback(setattr, module, "__class__", type(module))
            module.__class__ = type(module).__bases__[1]
        for module in model.modules() if units else ():
            undo.callback(vars(module).update, before := dict(vars(module)))
            for name, value in before.items():
                if "fsdp" in name or name.startswith("__composable_api"):
                    del vars(module)[name]
                elif name.endswith("_hooks"):
                    kept = [(key, hook) for key, hook in value.items() if not _is_fsdp_hook(hook)]
                    vars(module)[name] = type(value)(kept)
        yield


def unwrap(model: torch.nn.Module) -> torch.nn.Module:
    """Return the module inside the wrappers for parallelism and of `torch.compile`."""
    if isinstance(model, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return unwrap(model.module)
    inner = model._modules.get("_orig_mod")
    return model if inner is None else unwrap(inner)


def get_raw_stream(ordinal: int) -> int:
    """The current `CUstream`. The public way takes several microseconds."""
    torch.cuda.init()  # type: ignore[no-untyped-call]
    return torch._C._cuda_getCurrentRawStream(ordinal)


def parse_device(*args: Any, **kwargs: Any) -> torch.device | None:
    """The device among the arguments of `Module.to`."""
    device: torch.device | None = torch._C._nn._parse_to(*args, **kwargs)[0]
    return device


def name_graph_weights(module: torch.fx.GraphModule) -> dict[int, str]:
    """Name the parameters and buffers among the arguments of a graph that Dynamo captured."""
    names: dict[int, str] = {}
    for place, node in enumerate(module.graph.find_nodes(op="placeholder")):
        example, source = node.meta["example_value"], getattr(node, "_dynamo_source", None)
        members = re.findall(
            r"\._(modules|parameters|buffers)\['(.*?)'\]", getattr(source, "name", "")
        )
        is_member = bool(members) and members[-1][0] != "modules"
        if isinstance(example, torch.nn.Parameter) or (is_member and torch.is_tensor(example)):
            name = ".".join(part for _, part in members)
            names[place] = name if is_member and name not in names.values() else node.name
    return names
