"""Writes a compiled model as a checkpoint of compressed-tensors."""

import contextlib
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from qdq._checkpoints import bits
from qdq._checkpoints.layers import decode_weight, get_width, unpack_codes
from qdq._checkpoints.loading import build_skeleton
from qdq._hub import preprocessors
from qdq._hub.facade import import_transformers
from qdq._model import QuantizedModel
from qdq._tensors import StrPath, encode_path
from qdq.errors import QDQError

_SHARD_BYTES = 2 << 30
_ADVICE = "the presets that end in -portable, such as w4a16-portable, stay within it"
_DTYPES = {"BF16": "bfloat16", "F16": "float16", "F32": "float32", "F64": "float64"}
_DTYPES |= {"I8": "int8", "U8": "uint8", "I16": "int16", "I32": "int32", "I64": "int64"}
_Layer = dict[str, Any]


def _refuse(layer: _Layer, what: str) -> QDQError:
    return QDQError(f"compressed-tensors cannot express '{layer['module']}': {what}; {_ADVICE}")


class _Weights:
    """The weights of an artifact, which may be too large to copy at once."""

    def __init__(self, fast: QuantizedModel) -> None:
        file = fast._artifact.native.view_file("weights.safetensors")
        start = 8 + int.from_bytes(file[:8].tobytes(), "little")
        self._header, self._data = json.loads(file[8:start].tobytes()), file[start:]
        self.unread = set(self._header)

    def __contains__(self, name: str) -> bool:
        return name in self._header

    def read(self, name: str) -> Tensor:
        self.unread.discard(name)
        entry = self._header[name]
        data = torch.from_numpy(self._data[slice(*entry["data_offsets"])].copy())
        return data.view(getattr(torch, _DTYPES.get(entry["dtype"], "bool"))).view(entry["shape"])


def _join_words(codes: Tensor, width: int) -> Tensor:
    packed = bits.join((codes.view(torch.uint8) + 2 ** (width - 1)).contiguous(), width, "little")
    return torch.nn.functional.pad(packed, (0, -packed.size(1) % 4)).contiguous().view(torch.int32)


def _describe_format(layer: _Layer, format: str) -> dict[str, Any]:
    if format in ("nvfp4", "fp8_e4m3"):
        return {"type": "float", "num_bits": 4 if format == "nvfp4" else 8}
    if format.removeprefix("u")[:-1] != "int":
        raise _refuse(layer, f"it has the format {format}")
    return {"type": "int", "num_bits": int(format[-1])}


class _Stored:
    """The weight of one layer."""

    def __init__(self, layer: _Layer, shape: list[int], weights: _Weights) -> None:
        stored = layer.get("stored") or {}
        self.format = str(stored.get("format", layer["weights"]))
        self.arguments = _describe_format(layer, self.format)
        counts = [len(stored.get(key, ())) for key in ("codes", "scale")]
        if counts != [1, 1 + (self.format == "nvfp4")] or self.format.startswith("u"):
            raise _refuse(layer, f"its weight is stored as {layer['weights']} in a way of its own")
        self.shape, self.codes = shape, weights.read(stored["codes"][0])
        self.element = "fp4_e2m1" if self.format == "nvfp4" else self.format
        if list(self.codes.shape) != [shape[0], -(-shape[1] * get_width(self.element) // 8)]:
            raise _refuse(layer, "its codes are not packed along its inputs")
        self.scale, *self.unit = map(weights.read, stored["scale"])
        if self.unit:
            self.scale = self.scale.view(torch.float8_e4m3fn)
        self.scale = self.scale.reshape(shape[0] if self.scale.numel() > 1 else 1, -1)
        zero_points = [weights.read(x).view(self.scale.shape) for x in stored["zero_point"]]
        self.zero_point = next((x for x in zero_points if x.any()), None)
        length = (stored.get("block") or [0, 0])[-1]
        self.group_size = length if 0 < length < shape[1] or self.unit else None

    def decode(self, dtype: torch.dtype) -> Tensor:
        scale = self.scale.float() * self.unit[0] if self.unit else self.scale
        params = scale, self.zero_point, None, self.element, [1, self.group_size or -1]
        weight: Tensor = decode_weight(self.codes, *params, self.shape, dtype)
        return weight

    def describe(self) -> dict[str, Any]:
        whole = "channel" if self.scale.numel() > 1 else "tensor"
        strategy = "tensor_group" if self.unit else "group" if self.group_size else whole
        settings = {"strategy": strategy, "group_size": self.group_size, "dynamic": False}
        settings |= {"scale_dtype": "torch.float8_e4m3fn"} if self.unit else {}
        return self.arguments | settings | {"symmetric": self.zero_point is None}

    def convert(self, rounds_input: bool, dtype: torch.dtype) -> tuple[str, dict[str, Tensor]]:
        """Return the name of the layout, and its tensors."""
        codes, width = (
            unpack_codes(self.codes, self.element, self.shape[1]),
            self.arguments["num_bits"],
        )
        per_tensor = self.scale.numel() == 1 and not self.unit
        # Its library multiplies in the type of the scales.
        scale = (
            self.scale if self.unit else self.scale.to(torch.promote_types(self.scale.dtype, dtype))
        )
        tensors = {"weight_scale": scale.flatten() if per_tensor else scale}
        if self.unit:
            tensors["weight_global_scale"] = 1 / self.unit[0].reshape(1)
            return "nvfp4-pack-quantized", tensors | {
                "weight_packed": bits.join(codes, 4, "little")
            }
        if self.format == "fp8_e4m3":
            return "float-quantized", tensors | {"weight": codes.view(torch.float8_e4m3fn)}
        is_packed = width < 8 or not rounds_input
        if (zero_point := self.zero_point) is not None:
            zero_point = zero_point.to(torch.int8).view(tensors["weight_scale"].shape)
            packs = is_packed and not per_tensor
            tensors["weight_zero_point"] = (
                _join_words(zero_point.T, width).T if packs else zero_point
            )
        if not is_packed:
            return "int-quantized", tensors | {"weight": codes}
        tensors["weight_shape"] = torch.tensor(self.shape)
        return "pack-quantized", tensors | {"weight_packed": _join_words(codes, width)}


def _convert_input(layer: _Layer, weights: _Weights) -> tuple[Any, dict[str, Tensor]]:
    if (given := layer.get("input")) is None:
        if layer["activations"] not in ("f32", "f16", "bf16"):
            raise _refuse(layer, f"its input is {layer['activations']}")
        return None, {}
    arguments = _describe_format(layer, given["format"])
    arguments["symmetric"] = not given["has_zero_point"] and not given["format"].startswith("u")
    if given["format"] == "nvfp4":
        raise _refuse(layer, "its input has a scale for the tensor that is not calibrated")
    if not given["scale"]:
        length = (given["block"] or [0])[-1]
        strategy = "group" if length > 0 else "token" if length else "tensor"
        return arguments | {
            "strategy": strategy,
            "group_size": max(length, 0) or None,
            "dynamic": True,
        }, {}
    tensors = {"input_scale": weights.read(given["scale"][0]).reshape(1)}
    zero_point = sum(map(weights.read, given["zero_point"]), torch.zeros(1, dtype=torch.int32))
    # Its codes are signed.
    zero_point = zero_point - given["format"].startswith("u") * 2 ** (arguments["num_bits"] - 1)
    arguments["symmetric"] = not zero_point.any()
    if zero_point.any():
        tensors["input_zero_point"] = zero_point.to(torch.int8).reshape(1)
    return arguments | {"strategy": "tensor", "dynamic": False}, tensors


def _list_quantized(fast: QuantizedModel) -> dict[str, _Layer]:
    layers = json.loads(fast._artifact.native.describe_storage())
    for layer in layers:
        methods = [
            x for x in layer["methods"].split(", ") if x not in ("", "scales searched", "GPTQ")
        ]
        if methods:
            raise _refuse(layer, f"it is {' and '.join(methods)}")
        if layer["status"] == "quantized" and layer["kind"] not in ("linear", "embedding"):
            raise _refuse(layer, f"it is a quantized {layer['kind']}")
    return {layer["module"]: layer for layer in layers if layer["status"] == "quantized"}


class _Conversion:
    def __init__(self, fast: QuantizedModel) -> None:
        transformers = import_transformers("a checkpoint")
        kind = getattr(transformers, fast._get_pretrained("class"))
        self.skeleton, self._dtype = build_skeleton(kind, fast.config), fast.dtype
        self._layers, self._weights = _list_quantized(fast), _Weights(fast)
        self.groups: dict[str, dict[str, Any]] = {}
        self._coded: set[str] = set()

    def _convert_layer(self, path: str, weight: Tensor) -> dict[str, Tensor]:
        layer, module = self._layers[path], self.skeleton.get_submodule(path)
        if type(module) not in (torch.nn.Linear, torch.nn.Embedding):
            raise _refuse(layer, f"it is a {type(module).__name__}, and no torch.nn.Linear")
        stored = _Stored(layer, list(weight.shape), self._weights)
        # Servers expect tables and heads as floats.
        if layer["kind"] == "embedding" or module is self.skeleton.get_output_embeddings():
            return {"weight": stored.decode(self._dtype)}
        inputs, tensors = _convert_input(layer, self._weights)
        if stored.group_size and weight.size(1) % stored.group_size:
            raise _refuse(layer, f"its {weight.size(1)} inputs end in a short group")
        layout, own = stored.convert(inputs is not None, self._dtype)
        scheme = {"weights": stored.describe(), "input_activations": inputs, "format": layout}
        self.groups.setdefault(json.dumps(scheme), scheme | {"targets": []})["targets"].append(path)
        self._coded.add(path)
        return tensors | own

    def convert(self) -> Iterator[tuple[str, Tensor]]:
        tied: dict[Tensor, list[str]] = {}
        for name, weight in self.skeleton.state_dict(keep_vars=True).items():
            tied.setdefault(weight, []).append(name)
        for weight, aliases in tied.items():
            name, paths = aliases[0], [x.removesuffix(".weight") for x in aliases]
            if path := next((x for x in paths if x in self._layers), None):
                prefix = name.removesuffix("weight")
                yield from ((prefix + k, x) for k, x in self._convert_layer(path, weight).items())
            elif stored := next((x for x in aliases if x in self._weights), None):
                yield name, self._weights.read(stored)
            elif weight.is_floating_point():
                raise QDQError(f"the compiled model does not hold '{name}' as it was; {_ADVICE}")
        self._require_nothing_else()

    def _require_nothing_else(self) -> None:
        # A head's input stays in float with its weight.
        head = self.skeleton.get_output_embeddings()
        for path, layer in self._layers.items():
            if path not in self._coded and self.skeleton.get_submodule(path) is head:
                given = layer.get("input") or {"scale": [], "zero_point": []}
                self._weights.unread -= {*given["scale"], *given["zero_point"]}
            elif path not in self._coded and layer["kind"] != "embedding":
                raise _refuse(layer, "its weight is not that of a torch.nn.Linear")
        for name in sorted(self._weights.unread):
            if any(name.startswith(f"{path}.") for path in self._layers):
                raise QDQError(f"compressed-tensors has no place for '{name}'; {_ADVICE}")

    def describe(self) -> dict[str, Any]:
        groups = list(self.groups.values())
        if not groups:
            raise QDQError("the model has no quantized linear layer to export")
        max(groups, key=lambda group: len(group["targets"]))["targets"] = ["Linear"]
        linears = (p for p, x in self.skeleton.named_modules() if isinstance(x, torch.nn.Linear))
        layouts = {group["format"] for group in groups}
        return {
            "quant_method": "compressed-tensors",
            "quantization_status": "compressed",
            "format": layouts.pop() if len(layouts) == 1 else "mixed-precision",
            "config_groups": {f"group_{number}": x for number, x in enumerate(groups)},
            "ignore": [path for path in linears if path not in self._coded],
        }


def _write_shards(tensors: Iterator[tuple[str, Tensor]], folder: Path) -> None:
    places: dict[str, str] = {}
    shard: dict[str, Tensor] = {}

    def flush(is_last: bool) -> None:
        name = f"model-{len(set(places.values())) + 1:05}.safetensors"
        name = "model.safetensors" if is_last and not places else name
        safetensors.torch.save_file(shard, folder / name, {"format": "pt"})
        places.update(dict.fromkeys(shard, name))
        shard.clear()

    for name, tensor in tensors:
        if sum(each.nbytes for each in shard.values()) > _SHARD_BYTES:
            flush(is_last=False)
        shard[name] = tensor.contiguous()
    flush(is_last=True)
    if len(set(places.values())) > 1:
        index = json.dumps({"metadata": {}, "weight_map": places}, indent=2)
        (folder / "model.safetensors.index.json").write_text(index)


@contextlib.contextmanager
def _creating(target: Path) -> Iterator[Path]:
    """The folder appears whole, or not at all."""
    try:
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise QDQError(f"cannot write '{target}': it exists, and is not an empty folder")
        target.resolve().parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".qdq-export-", dir=target.resolve().parent) as own:
            (draft := Path(own, "files")).mkdir()
            yield draft
            draft.rename(target.resolve())
    except (OSError, safetensors.SafetensorError) as error:
        raise QDQError(f"cannot write '{target}': {error}") from error


def export_checkpoint(model: QuantizedModel, folder: StrPath) -> None:
    """Write a compiled Hugging Face model as compressed-tensors, for vLLM and transformers.

    Linear layers keep their codes. Tables and the head are written as the floats that their codes
    stand for. `folder` has to be new or empty.

    Raises:
        QDQError: For a layer that the format cannot express, as with most presets that do not end
            in `-portable`.
    """
    encode_path(folder, "the folder")
    if not isinstance(model, QuantizedModel) or model._calls.pretrained is None:
        raise QDQError("only a compiled Hugging Face model can be written as a checkpoint")
    conversion = _Conversion(model)
    with _creating(Path(folder)) as draft:
        _write_shards(conversion.convert(), draft)
        config = json.loads(model.config.to_json_string())
        config["architectures"] = [type(conversion.skeleton).__name__]
        config["dtype"] = str(model.dtype).removeprefix("torch.")
        config["quantization_config"] = conversion.describe()
        (draft / "config.json").write_text(json.dumps(config, indent=2) + "\n")
        if model.generation_config is not None:
            (draft / "generation_config.json").write_text(model.generation_config.to_json_string())
        if packed := model._artifact.read_optional(preprocessors.FILE):
            preprocessors.extract(packed, draft)
