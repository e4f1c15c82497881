"""The text that names a controller: `pid`, `mine.py:Mine` or `pid:target_mg_dl=110,gain=0.8`."""

import json
import re
from typing import Any

from cosim.errors import InputError

_OPTIONS_START = re.compile(r":(?=\s*[A-Za-z_][\w-]*\s*=)")
_NEXT_OPTION = re.compile(r",(?=\s*[A-Za-z_][\w-]*\s*=)")


def split_spec(spec: str) -> tuple[str, dict[str, Any]]:
    """Return what the text names, and its options. A value is JSON if it can be, or else text."""
    target, *rest = _OPTIONS_START.split(spec, maxsplit=1)
    options: dict[str, Any] = {}
    for option in _NEXT_OPTION.split(rest[0]) if rest else ():
        key, value = (part.strip() for part in option.split("=", 1))
        key = key.replace("-", "_")
        if key in options:
            raise InputError(f"Controller '{spec}' sets '{key}' twice. Keep one of the two.")
        options[key] = _parse_value(value)
    return target.strip(), options


def _parse_value(text: str) -> Any:
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        try:
            return float(text)  # JSON has no ".5".
        except ValueError:
            return text
