"""Random numbers from an explicit state: SplitMix64 (Steele, Lea and Flood 2014)."""

import math
from typing import TypeAlias

import numpy as np

from dimorph.kernels.jit import helper, inlined

Rng: TypeAlias = np.ndarray  # the state, as an array of one unsigned integer

INCREMENT = 0x9E3779B97F4A7C15  # 2^64 over the golden ratio
_NEVER = 1 << 60  # trials


def new_state(*seeds: int) -> Rng:
    """Returns an independent stream for each tuple of seeds."""
    return np.random.SeedSequence(seeds).generate_state(1, np.uint64)


@inlined
def mix(z: np.uint64) -> np.uint64:
    """Returns a hash in which each bit depends on all bits of z."""
    # The shifts and the factors are those of SplitMix64.
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
    z = (z ^ z >> 27) * 0x94D049BB133111EB
    return z ^ z >> 31


@inlined
def bits(rng: Rng) -> np.uint64:
    """Returns 64 random bits."""
    rng[0] += INCREMENT
    return mix(rng[0])


@inlined
def uniform(rng: Rng) -> float:
    """Returns a number in [0, 1), from as many bits as a double holds."""
    return np.int64(bits(rng) >> 11) * 2.0**-53  # the upper 53 of the 64 bits


@inlined
def below(rng: Rng, count: int) -> int:
    """Returns a whole number from 0 to count - 1."""
    return int(uniform(rng) * count)


@helper
def gap(rng: Rng, rate: float) -> int:
    """Returns how many trials fail before one succeeds, so that rare events cost one draw each."""
    if rate <= 0.0:
        return _NEVER
    # This inverts the geometric distribution, P(gap ≥ k) = (1 - rate)^k.
    return int(min(math.log(1.0 - uniform(rng)) / math.log1p(-rate), _NEVER))
