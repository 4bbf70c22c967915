"""Which equations speak of a setting, and what they predict for it."""

from __future__ import annotations

import math
from functools import lru_cache, partial

import numpy as np

from dimorph.studies.recombination import corrected, theory
from dimorph.studies.recombination.model import Setting

# Each version of the theory, by its column in curves.csv.
VERSIONS = {
    "paper": "The paper's equations",
    "paper_mended": "With the least repair",
    "corrected": "Corrected theory",
}
MOST_BLOCKS = 10_000  # past this, the recursion on the distribution outlasts the simulation


@lru_cache(maxsize=128)
def predict(setting: Setting) -> dict[str, np.ndarray]:
    """The curve of each version that covers the setting.

    The least repair divides equation 5's step by G, and starts equations 11 to 16 with the
    imbalance of α and β that a random population has.
    """
    if setting.clones or setting.blocks > MOST_BLOCKS:
        return {}
    blocks, size, generations = setting.blocks, setting.population, setting.generations
    rate = corrected.block_flip_rate(setting.block, setting.mutation_rate)
    curves = {}
    if setting.crossover == "none":
        if setting.block == 1:
            step = partial(theory.asexual_step, genome_length=blocks, mutation_rate=rate)
            curves["paper"] = theory.iterate(step, generations)
        curves["corrected"] = corrected.asexual(blocks, rate, size, generations)
    elif setting.block == 1 or setting.crossover == "block":  # a whole block acts as one bit
        if setting.block == 1:
            steps = {"paper": theory.sexual_step_as_printed, "paper_mended": theory.sexual_step}
            for name, sexual in steps.items():
                curves[name] = theory.iterate(partial(sexual, genome_length=blocks), generations)
        curves["corrected"] = corrected.sexual_linear(blocks, rate, size, generations)
    elif setting.block == 2:
        curves["paper"] = theory.sexual_pairs(blocks, generations)
        curves["paper_mended"] = theory.sexual_pairs(blocks, generations, math.sqrt(0.5 / size))
        curves["corrected"] = corrected.sexual_pairs(
            blocks, setting.mutation_rate, size, generations
        )
    return curves
