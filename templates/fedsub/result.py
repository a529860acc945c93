"""A task's result."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any, SupportsFloat

from .messages import Error


def _result(
    samples: SupportsFloat | None, metrics: Mapping[str, SupportsFloat | str]
) -> dict[str, Any]:
    result: dict[str, Any] = {"metrics": {}}
    if samples is not None:
        count = _number("samples", samples)
        if count < 0 or not count.is_integer():
            raise Error(f"samples must be a whole number from 0 up, not {samples!r}")
        result["samples"] = int(count)
    for name, value in metrics.items():
        if isinstance(value, str):
            result["metrics"][str(name)] = value
            continue
        number = _number(f"the metric {name!r}", value)
        # JSON has no number for NaN or an infinity, so those go as the strings that name them.
        result["metrics"][str(name)] = number if math.isfinite(number) else json.dumps(number)
    return result


def _number(what: str, value: Any) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        raise Error(f"{what} must be one number, not {value!r}") from None
