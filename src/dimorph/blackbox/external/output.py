"""Reads the cost and the bias from what a solver wrote."""

import math
import re
from contextlib import suppress

from dimorph.blackbox.bias import MAX_ERRORS

# Fortran writes 1.0D-05, and drops the letter where an exponent has three digits.
_NUMBER = re.compile(
    r"(?ia)([+-]?(?:\d+(?:\.\d*)?|\.\d+))(?:[ed]([+-]?\d+)|([+-]\d{3}))?"
    r"|[+-]?(?:nan(?:\(\w*\))?|inf(?:inity)?)"
)
_LINE = re.compile(
    r"(cost|bias)(?:\s*[=:]|\s(?=\s*(?:[-+.\d\[*]|nan\b|inf(?:inity)?\b)))(.*)", re.I
)


class Failed(Exception):
    """The run has no cost, for this reason."""


def _numbers(text: str) -> list[float] | None:
    """None unless it is only numbers. A comma between digits may be a decimal mark."""
    if re.search(r"\d,\d", text) and "." not in text:
        return None
    words = re.findall(r"[^\s,;\[\]]+", text.strip().removeprefix("(").removesuffix(")"))
    with suppress(ValueError):  # the quick way, for 100,000 of them
        return list(map(float, words))
    values = []
    for word in words:
        if not (match := _NUMBER.fullmatch(word)):
            return None
        values.append(float(f"{match[1]}e{match[2] or match[3] or 0}") if match[1] else math.nan)
    return values


def read_cost(text: str) -> tuple[float, list[float]]:
    """From the last lines `cost = ...` and `bias = ...`, or from one line of bare numbers."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    found = {m[1].lower(): m[2].strip() for line in lines if (m := _LINE.fullmatch(line))}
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
    """Numbers on any count of lines, less the comments."""
    return _read("bias", re.sub(r"#.*", "", text), MAX_ERRORS)


def _read(key: str, text: str, most: int) -> list[float]:
    values = _numbers(text)
    if not values or len(values) > most:
        wanted = "one number" if most == 1 else f"1 to {most:,} numbers"
        raise Failed(
            f"it gives the {key} {text.strip()[:40]!r}: write {wanted}, with decimal points"
        )
    return values
