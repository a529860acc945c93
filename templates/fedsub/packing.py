"""Nested values with arrays in them, as JSON beside safetensors. Nothing is pickled."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .arrays import _gathered, _is_array, _is_tensor
from .files import _opened
from .messages import Error
from .models import _usable
from .safetensors_file import _save_safetensors


def _pack(value: Any, stem: Path, writes: bool) -> None:
    """Write stem.json and stem.safetensors. Every process takes part: tensors may be sharded."""
    arrays: dict[str, Any] = {}

    def describe(item: Any) -> Any:
        if _is_array(item):
            name = str(len(arrays))
            arrays[name] = item
            return {"tensor" if _is_tensor(item) else "array": name}
        if isinstance(item, Mapping):
            return {"dict": [[describe(key), describe(inner)] for key, inner in item.items()]}
        if isinstance(item, (list, tuple)):
            return {"list" if isinstance(item, list) else "tuple": list(map(describe, item))}
        if item is None or isinstance(item, (bool, int, float, str)):
            return item
        raise Error(
            f"a state holds arrays, numbers, text, and dicts and lists of those, not a "
            f"{type(item).__name__}; pass its state_dict(), or write a file into task.next_state"
        )

    outline = describe(value)
    whole = _gathered(_usable(arrays), writes)
    if writes:
        stem.with_suffix(".json").write_text(json.dumps(outline), encoding="ascii")
        _save_safetensors(whole, str(stem.with_suffix(".safetensors")))


def _unpack(stem: Path) -> Any:
    """Return what _pack wrote, or None if it wrote nothing."""
    if not stem.with_suffix(".json").exists():
        return None
    with _opened(str(stem.with_suffix(".safetensors"))) as stored:

        def build(item: Any) -> Any:
            if not isinstance(item, dict):
                return item
            ((kind, content),) = item.items()
            if kind == "dict":
                return {build(key): build(inner) for key, inner in content}
            if kind in ("list", "tuple"):
                items = list(map(build, content))
                return items if kind == "list" else tuple(items)
            return stored[content].read(as_tensor=kind == "tensor")

        return build(json.loads(stem.with_suffix(".json").read_bytes()))


def _read_array(source: Any) -> Any:
    """Return a stored tensor in new memory: torch's if that is imported, else numpy's."""
    as_tensor = "torch" in sys.modules
    if hasattr(source, "read_into"):
        return source.read(as_tensor)
    return sys.modules["torch"].as_tensor(source).clone() if as_tensor else source


def _read_extras(path: str | None) -> dict[str, Any]:
    if not path:
        return {}
    with _opened(path) as stored:
        return {name: _read_array(stored[name]) for name in stored}


def _write_extras(extras: Mapping[str, Any], path: str | None, writes: bool) -> None:
    if not isinstance(extras, Mapping) or not all(
        isinstance(name, str) and _is_array(value) for name, value in extras.items()
    ):
        raise Error("extras must map names to torch tensors or numpy arrays")
    whole = _gathered(_usable(extras), writes)
    if writes and path and whole:
        _save_safetensors(whole, path)
