"""What the user is told."""

from __future__ import annotations

import sys


class Error(RuntimeError):
    """The script and fedsub disagree. The message says what to change."""


def _say(text: str) -> None:
    print("fedsub:", text, file=sys.stderr)


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
