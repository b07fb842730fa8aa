"""Tells transformers of QDQ once something else imports it, since that takes seconds."""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from typing import Any

_REGISTRY, _QUANTIZER = "transformers.quantizers.auto", "qdq._hub.quantizer"


class _Finder:
    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != _REGISTRY:
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_register(module: Any) -> None:
            execute(module)
            importlib.import_module(_QUANTIZER)

        spec.loader.exec_module = execute_and_register
        return spec  # type: ignore[no-any-return]


def register_with_transformers() -> None:
    if _REGISTRY in sys.modules:
        importlib.import_module(_QUANTIZER)
    else:
        sys.meta_path.insert(0, _Finder())
