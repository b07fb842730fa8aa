"""QDQ as a method of quantization in `from_pretrained` of transformers."""

import os
from pathlib import Path
from typing import Any

import torch
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from qdq._compile import CompileOptions
from qdq._files import check_recipe
from qdq._hub import preprocessors
from qdq._hub.facade import QUANT_METHOD
from qdq._hub.loading import DEFAULT_RECIPE, Pretrained, compile_pretrained
from qdq._model import load
from qdq._tensors import StrPath


class QDQConfig(QuantizationConfigMixin):  # type: ignore[misc]
    """As `quantization_config=`, makes `from_pretrained` return a `qdq.QuantizedModel`.

    The arguments are those of `qdq.from_pretrained`.
    """

    def __init__(self, recipe: StrPath = DEFAULT_RECIPE, calibration: Any = None, **_: Any) -> None:
        self.quant_method, self.recipe = QUANT_METHOD, check_recipe(recipe)
        # transformers copies its configs, and a closure is copied as it is.
        self.get_calibration = lambda: calibration

    def to_dict(self) -> dict[str, Any]:
        return {"quant_method": QUANT_METHOD, "recipe": os.fspath(self.recipe)}


class _Quantizer(HfQuantizer):  # type: ignore[misc]
    is_trainable = False

    def is_serializable(self, *args: Any, **kwargs: Any) -> bool:
        return True

    def _process_model_before_weight_loading(self, model: Any, **kwargs: Any) -> None:
        if not self.pre_quantized:
            return
        # The artifact has all the weights, so there is nothing to load or to allocate.
        self._folder = Path(kwargs["checkpoint_files"][0]).parent
        for name, _ in list(model.named_children()):
            delattr(model, name)
        # transformers asks a parameter for the device.
        model.anchor, model._keys_to_ignore_on_load_missing = torch.nn.Parameter(), {"anchor"}
        model.all_tied_weights_keys, model._keys_to_ignore_on_load_unexpected = {}, {".*"}

    def _process_model_after_weight_loading(self, model: Any, **kwargs: Any) -> None:
        """transformers returns the object that it made, so that has to become the compiled one."""
        if self.pre_quantized:
            fast = load(self._folder)
        else:
            settings = self.quantization_config
            del model.hf_quantizer, model.config.quantization_config
            source = Pretrained(model.name_or_path, model, preprocessors.find(model))
            options = CompileOptions(settings.recipe, None, None, progress=False)
            fast = compile_pretrained(source, settings.get_calibration(), options)
        vars(model).clear()
        model.__class__ = type(fast)
        vars(model).update(vars(fast))


register_quantization_config(QUANT_METHOD)(QDQConfig)
register_quantizer(QUANT_METHOD)(_Quantizer)
