"""A folder from which a prepared model comes back whole, without its recipe or an example."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, cast

import safetensors.torch
import torch
from torch import Tensor

from qdq._files import drafting, write_text
from qdq._tensors import StrPath
from qdq._tracing import require_module
from qdq._training import entries
from qdq._training.identity import Call, Position, Weight
from qdq._training.layouts import Layout, Place, install_layout
from qdq._training.plan import Plan, Schedule, find_plans
from qdq._training.quantizer import Quantizer
from qdq._training.scheme import Scheme
from qdq.errors import QDQError

PLAN_FILE, STATE_FILE, _WEIGHTS_FILE = "qdq_plan.json", "qdq_state.safetensors", "model.safetensors"
_VERSION = 1
# What a file of another form leads to.
_MALFORMED = (
    AttributeError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    safetensors.SafetensorError,
)
_PEFT_TASKS = {
    "CAUSAL_LM": "ForCausalLM",
    "FEATURE_EXTRACTION": "ForFeatureExtraction",
    "QUESTION_ANS": "ForQuestionAnswering",
    "SEQ_2_SEQ_LM": "ForSeq2SeqLM",
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
}


def _describe(plan: Plan, model: torch.nn.Module) -> dict[str, Any]:
    if plan.layout is None:
        raise QDQError(
            "a model that was pickled by an earlier release has no plan to save; "
            "load its state dict into a newly prepared one"
        )
    paths = {module: path for path, module in model.named_modules()}
    return {
        "version": _VERSION,
        "layout": dataclasses.asdict(plan.layout),
        "schedule": dataclasses.asdict(plan.schedule),
        "syncs_ranges": plan.syncs_ranges,
        "selects_operators": plan.selects_operators,
        "foreseen": {
            key: list(map(dataclasses.asdict, each)) for key, each in plan.foreseen.items()
        },
        "methods": [
            [paths[module], method.__name__, method.start.path, method.start.taken]
            for module, method in entries.list_entries(model)
            if method.__name__ != "forward"
        ],
    }


def _get_state(model: torch.nn.Module) -> dict[str, Tensor]:
    return {
        f"{path}.{name}": tensor
        for path, module in model.named_modules()
        if isinstance(module, Quantizer)
        for name, tensor in module.state_dict().items()
    }


def _write_plan(
    model: torch.nn.Module, plan: Plan, folder: Path, gathered: Mapping[str, Tensor]
) -> None:
    """`gathered` may have the whole of a tensor of which this process holds a shard."""
    state = {key: gathered.get(key, each).cpu().clone() for key, each in _get_state(model).items()}
    write_text(folder / PLAN_FILE, json.dumps(_describe(plan, model)))
    with drafting(folder / STATE_FILE) as draft:
        safetensors.torch.save_file(state, draft)


def _read_state(model: torch.nn.Module, folder: Path) -> None:
    try:
        state = safetensors.torch.load_file(folder / STATE_FILE)
    except (OSError, safetensors.SafetensorError) as error:
        raise QDQError(f"cannot read '{folder / STATE_FILE}': {error}") from None
    # A refusal of another recipe comes first.
    result = model.load_state_dict(state, strict=False)
    if odd := [*result.unexpected_keys, *(_get_state(model).keys() - state.keys())]:
        raise QDQError(f"'{folder / STATE_FILE}' is for other quantizers, such as '{min(odd)}'")


@dataclasses.dataclass(eq=False)
class _Saving:
    """Stands in for `save_pretrained` of one model."""

    model: Any
    plan: Plan

    def __call__(self, save_directory: StrPath, *args: Any, **kwargs: Any) -> Any:
        state = kwargs.get("state_dict") or {}
        if _is_peft(self.model):
            # It would take an adapter's quantizers for its weights, and rename them.
            whole, own = state or self.model.state_dict(), _get_state(self.model)
            kwargs["state_dict"] = {key: each for key, each in whole.items() if key not in own}
        result = type(self.model).save_pretrained(self.model, save_directory, *args, **kwargs)
        if kwargs.get("is_main_process", True):
            _write_plan(self.model, self.plan, Path(save_directory), state)
        return result


def _is_peft(model: torch.nn.Module) -> bool:
    return hasattr(type(model), "merge_adapter") or hasattr(type(model), "active_peft_config")


@dataclasses.dataclass(eq=False)
class _LoadingAdapter:
    """Stands in for `load_adapter` of a peft model, by which a `Trainer` resumes."""

    model: Any

    def __call__(self, model_id: StrPath, *args: Any, **kwargs: Any) -> Any:
        def excuse_quantizers(model: torch.nn.Module, result: Any) -> None:
            own = _get_state(model)
            result.missing_keys[:] = [key for key in result.missing_keys if key not in own]

        with contextlib.ExitStack() as stack:
            if (Path(model_id) / STATE_FILE).is_file():
                _read_state(self.model, Path(model_id))
                stack.enter_context(
                    self.model.register_load_state_dict_post_hook(excuse_quantizers)
                )
            return type(self.model).load_adapter(self.model, model_id, *args, **kwargs)


def save_plan_too(model: torch.nn.Module, plan: Plan) -> None:
    """Make `save_pretrained` write the plan and the quantizers' state beside its own files."""
    if hasattr(type(model), "save_pretrained"):
        vars(model)["save_pretrained"] = _Saving(model, plan)
    if _is_peft(model):
        vars(model)["load_adapter"] = _LoadingAdapter(model)


def save_prepared(model: torch.nn.Module, folder: StrPath) -> None:
    """Write a prepared model for `load_prepared`. `save_pretrained` does the same.

    Raises:
        QDQError: Unless `qdq.prepare` was given this very model.
    """
    require_module(model)
    plans = find_plans(model)
    if len(plans) != 1 or not any(
        module is model and not method.start.path for module, method in entries.list_entries(model)
    ):
        raise QDQError("this is not the model that qdq.prepare was given")
    if isinstance(save := vars(model).get("save_pretrained"), _Saving):
        save(folder)
        return
    Path(folder).mkdir(parents=True, exist_ok=True)
    _write_plan(model, plans[0], Path(folder), {})
    own = _get_state(model)
    weights = {
        key: x.cpu().contiguous().clone() for key, x in model.state_dict().items() if key not in own
    }
    with drafting(Path(folder) / _WEIGHTS_FILE) as draft:
        safetensors.torch.save_file(weights, draft)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise QDQError(
            f"'{path.parent}' holds no prepared model, since it has no {path.name}"
        ) from None
    except _MALFORMED as error:
        raise QDQError(f"cannot read '{path}': {type(error).__name__}: {error}") from None


def _load_hugging_face(folder: Path) -> torch.nn.Module:
    import transformers

    if (folder / "adapter_config.json").is_file():
        import peft

        task = peft.PeftConfig.from_pretrained(folder).task_type
        kind = getattr(peft, f"AutoPeftModel{_PEFT_TASKS.get(task, '')}")
        adapted: torch.nn.Module = kind.from_pretrained(folder, is_trainable=True)
        return adapted
    with _reading(folder / "config.json"):
        kind = getattr(
            transformers, json.loads((folder / "config.json").read_bytes())["architectures"][0]
        )
    # It would list each of the quantizers' keys as unexpected.
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        model, report = kind.from_pretrained(folder, output_loading_info=True)
    finally:
        transformers.logging.set_verbosity(verbosity)
    if report["missing_keys"]:
        raise QDQError(f"'{folder}' lacks the weight '{min(report['missing_keys'])}'")
    return cast(torch.nn.Module, model)


def _read_plan(stored: dict[str, Any], model: torch.nn.Module) -> tuple[Plan, Layout]:
    if stored["version"] > _VERSION:
        raise QDQError(
            f"the plan has version {stored['version']}, but this release of QDQ reads up to "
            f"version {_VERSION}; upgrade QDQ"
        )
    plan = Plan(stored["syncs_ranges"], Schedule(**stored["schedule"]))
    plan.selects_operators = stored["selects_operators"]
    for key, calls in stored["foreseen"].items():
        plan.foreseen[key] = [
            Call(**each | {"weight": each["weight"] and Weight(*each["weight"])}) for each in calls
        ]
    modules, places = dict(model.named_modules()), []
    for each in stored["layout"]["places"]:
        if each["holder"] not in modules:
            raise QDQError(f"the plan is for another model, which has a module '{each['holder']}'")
        near = next(modules[each["holder"]].parameters(), next(model.parameters(), torch.empty(0)))
        places.append(
            Place(**each | {"scheme": Scheme(**each["scheme"]), "device": str(near.device)})
        )
    return plan, Layout(**stored["layout"] | {"places": places})


def load_prepared(folder: StrPath, model: torch.nn.Module | None = None) -> torch.nn.Module:
    """Return the prepared model that `save_pretrained` or `save_prepared` wrote to `folder`.

    Args:
        model: The float model to prepare in place. One that `save_prepared` wrote needs it, and
            gives it its weights. A Hugging Face model is otherwise loaded from the folder.

    Raises:
        QDQError: If the folder holds no prepared model, or one that does not fit.
    """
    folder = Path(folder)
    with _reading(folder / PLAN_FILE):
        stored = json.loads((folder / PLAN_FILE).read_bytes())
    is_hugging_face = any(
        (folder / name).is_file() for name in ("config.json", "adapter_config.json")
    )
    if model is None and not is_hugging_face:
        raise QDQError(f"'{folder}' has no config.json; pass the float model too")
    model = _load_hugging_face(folder) if model is None else model
    require_module(model)
    if find_plans(model):
        raise QDQError("the model is prepared already")
    with _reading(folder / PLAN_FILE):
        plan, layout = _read_plan(stored, model)
        methods = [
            (model.get_submodule(owner), name, Position(path, taken=tuple(taken)))
            for owner, name, path, taken in stored["methods"]
        ]
    if not is_hugging_face:
        with _reading(folder / _WEIGHTS_FILE):
            model.load_state_dict(safetensors.torch.load_file(folder / _WEIGHTS_FILE))
    with entries.installing_forwards(model, plan):
        install_layout(plan, model, layout, None)
    for module, name, position in methods:
        entries.install(module, name, plan, position)
    _read_state(model, folder)
    save_plan_too(model, plan)
    return model
