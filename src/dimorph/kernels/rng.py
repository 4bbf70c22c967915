"""Random numbers from an explicit state: SplitMix64 in an array of one unsigned integer."""

import math

import numpy as np

from dimorph.kernels.jit import helper, inlined

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def new_state(*seeds: int) -> np.ndarray:
    """An independent stream for each tuple of seeds."""
    return np.random.SeedSequence(seeds).generate_state(1, np.uint64)


@inlined
def mix(z: np.uint64) -> np.uint64:
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inlined
def bits(rng: np.ndarray) -> np.uint64:
    rng[0] += _GOLDEN
    return mix(rng[0])


@inlined
def uniform(rng: np.ndarray) -> float:
    """In [0, 1)."""
    return float(np.int64(bits(rng) >> np.uint64(11))) * 2.0**-53


@inlined
def below(rng: np.ndarray, count: int) -> int:
    return int(uniform(rng) * count)


@helper
def gap(rng: np.ndarray, rate: float) -> int:
    """How many trials fail before one succeeds, so that rare events cost one draw each."""
    if rate <= 0.0:
        return 1 << 60
    return int(min(math.log(1.0 - uniform(rng)) / math.log1p(-rate), 2.0**60))
