"""Arguments and results as trees of tensors."""

import collections
import contextlib
import dataclasses
import json
import pkgutil
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.utils._pytree as pytree
from torch.utils._pytree import TreeSpec as TreeSpec

from qdq.errors import QDQError

# A dataclass is traced as a dict with its class under this key. Registering it with PyTorch
# would last for the process, and make the user's own registration fail.
CLASS_KEY = "__dataclass__"

# Also those that cannot be imported, such as a class inside a function.
_dataclasses: "weakref.WeakValueDictionary[str, type]" = weakref.WeakValueDictionary()


def get_leaves(tree: object) -> list[Any]:
    return pytree.tree_leaves(tree)


def get_tensors(tree: object) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def map_tensors(function: Callable[[torch.Tensor], torch.Tensor], tree: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, function, tree)


def is_plain_dataclass(value: object) -> bool:
    """A `UserDict`, such as the output of a tokenizer, counts as one with the field `data`."""
    has_fields = dataclasses.is_dataclass(type(value)) or isinstance(value, collections.UserDict)
    return has_fields and type(value) not in pytree.SUPPORTED_NODES


def pack_dataclasses(tree: Any) -> Any:
    def pack(value: Any) -> dict[str, Any]:
        name = f"{type(value).__module__}:{type(value).__qualname__}"
        _dataclasses[name] = type(value)
        if isinstance(value, collections.UserDict):
            return {CLASS_KEY: name, "data": pack_dataclasses(value.data)}
        names = [each.name for each in dataclasses.fields(value) if hasattr(value, each.name)]
        fields = {each: getattr(value, each) for each in names} | getattr(value, "__dict__", {})
        return {CLASS_KEY: name, **pack_dataclasses(fields)}

    if not any(map(is_plain_dataclass, pytree.tree_leaves(tree))):
        return tree
    return pytree.tree_map_only(is_plain_dataclass, pack, tree)


def find_dataclass(name: str) -> type:
    try:
        return _dataclasses.get(name) or pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError):
        raise QDQError(f"the model returns a '{name}', which cannot be imported") from None


def unpack_dataclasses(tree: Any, find_class: Callable[[str], type] = find_dataclass) -> Any:
    def is_packed(value: object) -> bool:
        return type(value) is dict and CLASS_KEY in value

    def unpack(packed: dict[str, Any]) -> object:
        # `__post_init__` has had its turn.
        kind = find_class(packed[CLASS_KEY])
        value: object = kind() if issubclass(kind, collections.UserDict) else object.__new__(kind)
        for name in packed:
            if name != CLASS_KEY:
                object.__setattr__(value, name, unpack_dataclasses(packed[name], find_class))
        return value

    if not any(map(is_packed, pytree.tree_leaves(tree, is_packed))):
        return tree
    return pytree.tree_map_only(is_packed, unpack, tree, is_packed)


def _walk(tree: TreeSpec) -> Iterator[TreeSpec]:
    yield tree
    for child in tree.children():
        yield from _walk(child)


def list_keys(tree: TreeSpec) -> list[list[Any]]:
    """The keys of each dict in `tree`, in their order."""
    return [node.context for node in _walk(tree) if node.type in (dict, collections.OrderedDict)]


def get_structure(tree: object) -> TreeSpec:
    return pytree.tree_structure(tree)


def rotate_keys(tree: Any) -> Any:
    """Return `tree` with the first key of each dict last. A dataclass has only one order."""

    def rotate(mapping: dict[Any, Any]) -> dict[Any, Any]:
        keys = list(mapping)
        keys = keys if CLASS_KEY in keys else keys[1:] + keys[:1]
        return {key: rotate_keys(mapping[key]) for key in keys}

    def is_dict(value: object) -> bool:
        return type(value) is dict

    return pytree.tree_map_only(is_dict, rotate, tree, is_dict)


def _register_named_tuple(kind: type, name: str) -> None:
    if kind not in pytree.SUPPORTED_SERIALIZED_TYPES:
        pytree._register_namedtuple(kind, serialized_type_name=name)


def _name_return_type(kind: Any) -> None:
    """PyTorch registers what `sort` and its kin return, but without a name to save."""
    if getattr(kind, "__module__", None) == "torch.return_types":
        name = f"torch.return_types.{kind.__name__}"
        known = pytree.SUPPORTED_SERIALIZED_TYPES[kind]
        pytree.SUPPORTED_SERIALIZED_TYPES[kind] = known._replace(serialized_type_name=name)
        pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE[name] = kind


def name_types(tree: TreeSpec) -> None:
    """Give the classes in `tree` the names that they need to be saved."""
    for node in _walk(tree):
        _name_return_type(node.type)
        if node.type is collections.namedtuple:
            kind = node.context
            _register_named_tuple(kind, f"{kind.__module__}.{kind.__qualname__}")


def _import_types(node: dict[str, Any]) -> None:
    """Import the modules that define a tree's classes, which registers them with PyTorch."""
    is_named_tuple = node["type"] == "collections.namedtuple"
    name = node["context"] if is_named_tuple else node["type"]
    if name is not None and name not in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
        with contextlib.suppress(ImportError, AttributeError, ValueError):
            kind = pkgutil.resolve_name(name)
            _name_return_type(kind)
            if is_named_tuple:
                _register_named_tuple(kind, name)
        if name not in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
            raise QDQError(f"the model takes or returns a '{name}', which cannot be imported")
    for child in node["children_spec"]:
        _import_types(child)


def load_tree(text: str) -> TreeSpec:
    _import_types(json.loads(text)[1])
    return pytree.treespec_loads(text)
