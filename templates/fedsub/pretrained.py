"""Models of transformers and peft, and the folders that those libraries load."""

from __future__ import annotations

import copy
import os
import sys
from collections.abc import Mapping
from typing import Any

from .arrays import _dtype, _identity
from .messages import Error, _some
from .models import _parameters, _unwrapped
from .names import _plain
from .safetensors_file import _save_safetensors


def _is_instance(model: Any, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(model, getattr(sys.modules[module], name))


def _is_peft(model: Any) -> bool:
    return _is_instance(_unwrapped(model), "peft.peft_model", "PeftModel")


def _is_transformer(model: Any) -> bool:
    return _is_instance(_unwrapped(model), "transformers.modeling_utils", "PreTrainedModel")


def _adapter_names(model: Any, arrays: Mapping[str, Any]) -> dict[str, str]:
    """Map the plain name of each of the active adapter's tensors to the one that peft saves."""
    model = _unwrapped(model)
    adapter = model.active_adapter
    state = {_plain(name): array for name, array in arrays.items()}
    # Unless told, peft asks the Hub whether the embeddings were resized.
    saved = sys.modules["peft"].get_peft_model_state_dict(
        model, state_dict=state, adapter_name=adapter, save_embedding_layers=False
    )
    if model.peft_config[adapter].is_prompt_learning:  # peft saves a copy of these
        saved["prompt_embeddings"] = state.get(f"prompt_encoder.{adapter}.embedding.weight")
    own = {id(array): name for name, array in state.items()}
    if computed := [name for name, array in saved.items() if id(array) not in own]:
        raise Error(f"peft computes {_some(computed)} as it saves; give globs as only=")
    names = {own[id(array)]: name for name, array in saved.items()}
    covered = {_identity(state[name]) for name in names}
    trained = [name for name, value in _parameters(model).items() if value.requires_grad]
    if lost := [
        name for name in trained if name in state and _identity(state[name]) not in covered
    ]:
        raise Error(
            f"peft does not save these trainable tensors with the adapter: {_some(lost)}; "
            "list their modules in modules_to_save, or pass folder=False to exchange them in a file"
        )
    return names


def _without_twins(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Return tied weights under their first name only, as transformers saves them."""
    first: dict[Any, str] = {}
    for name, array in arrays.items():
        first.setdefault(_identity(array), name)
    return {name: arrays[name] for name in first.values()}


def _save_folder(model: Any, arrays: Mapping[str, Any], tokenizer: Any, path: str) -> None:
    """Write what from_pretrained loads.

    save_pretrained would rename some models' tensors, and writes nothing outside rank 0.
    """
    model = _unwrapped(model)
    os.makedirs(path, exist_ok=True)
    if _is_peft(model):
        weights = "adapter_model.safetensors"
        config = copy.deepcopy(model.peft_config[model.active_adapter])
        config.inference_mode = True
    else:
        weights = "model.safetensors"
        config = copy.deepcopy(model.config)
        config.architectures = [_architecture(model)]
        dtype_key = "dtype" if hasattr(config, "dtype") else "torch_dtype"
        setattr(config, dtype_key, _dtype(next(model.parameters())))
        if model.can_generate():
            model.generation_config.save_pretrained(path)
    config.save_pretrained(path)
    if tokenizer is not None:
        tokenizer.save_pretrained(path)
    _save_safetensors(arrays, os.path.join(path, weights))


def _architecture(model: Any) -> str:
    """Return the name of the model's class, from before fully_shard derived another from it."""
    name = type(model).__name__
    return name[len("FSDP") :] if name.startswith("FSDP") else name
