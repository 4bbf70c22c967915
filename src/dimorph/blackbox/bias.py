"""A run's signed errors, and the summary of them that a long search can afford to keep."""

from __future__ import annotations

import base64
import hashlib
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, FiniteFloat, PositiveInt

from dimorph.errors import InputError

MAX_ERRORS = 100_000
KEPT = 256  # numbers, for each run


class LongBias(BaseModel):
    count: PositiveInt
    summary: list[FiniteFloat]
    errors: str | None = None  # little-endian doubles in Base64


class Bias(NamedTuple):
    length: int
    summary: np.ndarray  # the errors themselves, if they are few
    errors: np.ndarray | None  # None once only the summary is left

    @classmethod
    def of(cls, errors: np.ndarray) -> Bias | None:
        """Returns the bias, or None if the errors are missing or not finite."""
        if len(errors) > MAX_ERRORS:
            raise InputError(f"bias has {len(errors):,} errors, and the limit is {MAX_ERRORS:,}")
        summary = errors if len(errors) <= KEPT else _summarize(errors)
        usable = len(errors) and np.isfinite(summary).all()
        return cls(len(errors), summary, errors) if usable else None

    @classmethod
    def from_json(cls, saved: Any) -> Bias | None:
        """Returns the bias that `to_json` wrote."""
        if not isinstance(saved, dict):
            return cls.of(np.array(saved or [], float).ravel())
        long = LongBias.model_validate(saved)
        errors = np.frombuffer(base64.b64decode(long.errors), "<f8") if long.errors else None
        return cls(long.count, np.reshape(long.summary, KEPT), errors)

    def to_json(self) -> Any:
        """Returns the errors as a list if they are few, or else the fields of a `LongBias`."""
        if self.length <= KEPT:
            return self.summary.tolist()
        long = {"count": self.length, "summary": self.summary.tolist()}
        if self.errors is not None:
            long["errors"] = base64.b64encode(self.errors.astype("<f8").tobytes()).decode()
        return long


@np.errstate(all="ignore")
def _summarize(errors: np.ndarray) -> np.ndarray:
    """Returns a linear sketch that keeps inner products, so that summaries cancel as errors do.

    Each stretch gives its mean, which is exact for a smooth error and averages noise out, and the
    rest summed with fixed random signs, which serves errors in any order, as on a mesh.
    """
    starts = np.arange(0, KEPT, 2) * len(errors) // KEPT  # each stretch gives two numbers
    lengths = np.diff(starts, append=len(errors))
    means = np.add.reduceat(errors, starts) / lengths
    # Saved summaries depend on these signs, and NumPy does not promise to keep its streams.
    # So each is ±1 by the lowest bit of a byte of a fixed hash.
    signs = 1.0 - 2 * (np.frombuffer(hashlib.shake_128().digest(len(errors)), np.uint8) & 1)
    rests = np.add.reduceat(signs * (errors - np.repeat(means, lengths)), starts)
    # n equal errors add n·mean² to an inner product, hence the root of n.
    pairs = np.column_stack([means * np.sqrt(lengths), rests])
    return np.array([float(f"{value:.6g}") for value in pairs.flat])  # six digits save space
