"""Reads the cost and the bias from what a solver wrote."""

import math
import re
from contextlib import suppress

from dimorph.blackbox.bias import MAX_ERRORS

# Fortran writes 1.0D-05, and drops the letter where an exponent has three digits.
_EXPONENT = re.compile(r"(?i)(?<=[\d.])(d|(?=[+-]\d{3}$))")
_PAYLOAD = re.compile(r"(?i)(?<=nan)\(\w*\)$")  # as in C's nan(ind)
_LINE = re.compile(
    r"(cost|bias)(?:\s*[=:]|\s(?=\s*(?:[-+.\d\[*]|nan\b|inf(?:inity)?\b)))(.*)", re.I
)


class Failed(Exception):
    """The run has no cost, for this reason."""


def _numbers(text: str) -> list[float] | None:
    """Returns the numbers of a text, or None if it holds anything else."""
    if re.search(r"\d,\d", text) and "." not in text:  # the comma may be a decimal mark
        return None
    words = re.findall(r"[^\s,;\[\]]+", text.strip().removeprefix("(").removesuffix(")"))
    with suppress(ValueError):  # the quick way, for 100,000 of them
        return list(map(float, words))
    with suppress(ValueError):
        return [float(_EXPONENT.sub("e", _PAYLOAD.sub("", word))) for word in words]
    return None


def read_cost(text: str) -> tuple[float, list[float]]:
    """Returns the last `cost = ...` and `bias = ...`, or what one line of bare numbers gives."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    found = {match[1].lower(): match[2] for match in map(_LINE.fullmatch, lines) if match}
    if not found and len(lines) == 1 and (bare := _numbers(lines[0])):
        cost, bias = bare[:1], bare[1:]
    elif "cost" not in found:
        raise Failed("its result has no line `cost = NUMBER`")
    else:
        cost = _read("cost", found["cost"], 1)
        bias = read_bias(found["bias"]) if "bias" in found else []
    if not math.isfinite(cost[0]):
        raise Failed("its result gives a cost that is not finite")
    return cost[0], bias if len(bias) <= MAX_ERRORS else []


def read_bias(text: str) -> list[float]:
    """Returns the numbers on any count of lines, less the comments."""
    return _read("bias", re.sub(r"#.*", "", text), MAX_ERRORS)


def _read(key: str, text: str, most: int) -> list[float]:
    """Returns from one to `most` numbers, or raises `Failed`."""
    values = _numbers(text)
    if not values or len(values) > most:
        wanted = "one number" if most == 1 else f"1 to {most:,} numbers"
        raise Failed(
            f"it gives the {key} {text.strip()[:40]!r}: write {wanted}, with decimal points"
        )
    return values
