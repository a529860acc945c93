"""A client's state, which commits with the round."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

# fedsub.py's own files in a state. Any others are the script's.
_PACKED = "fedsub-state"
_PERSONAL = "fedsub-local.safetensors"
_POSITION = "fedsub-batches.json"
_OWN_FILES = (_PACKED + ".json", _PACKED + ".safetensors", _PERSONAL, _POSITION)


def _carry_over(last: Path, following: Path) -> None:
    """Complete a new state with the parts of the last one that the task has not written again."""
    written = set(os.listdir(following))
    script_wrote = bool(written - set(_OWN_FILES))
    for name in set(os.listdir(last)) - written:
        if (last / name).is_dir() and not script_wrote:
            shutil.copytree(last / name, following / name)
        elif name in _OWN_FILES or not script_wrote:
            shutil.copyfile(last / name, following / name)
