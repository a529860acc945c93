"""Each client's personal layers, in its FEDSUB_STATE."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .safetensors_file import _save_safetensors


def _personal_files(state: Path, before_round: int) -> list[Path]:
    """Return what earlier rounds left, oldest first.

    A task that is done again must start as it did the first time, so its own file does not count.
    """
    files = (state / "fedsub-local").glob("*.safetensors")
    by_round = {int(file.stem): file for file in files if file.stem.isdigit()}
    return [by_round[number] for number in sorted(by_round) if number < before_round]


def _save_personal(arrays: Mapping[str, Any], state: Path, round_number: int) -> None:
    folder = state / "fedsub-local"
    folder.mkdir(parents=True, exist_ok=True)
    # A straggler may still be at work on this client.
    partial = folder / f"{round_number}.{os.urandom(8).hex()}.partial"
    _save_safetensors(arrays, str(partial))
    with partial.open("rb") as file:
        os.fsync(file.fileno())
    partial.replace(folder / f"{round_number}.safetensors")
    for old in _personal_files(state, round_number)[:-1]:
        old.unlink(missing_ok=True)
