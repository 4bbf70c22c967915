"""Which cells a study runs, and where it keeps them until it is done."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from pathlib import Path

from dimorph.kernels import jit
from dimorph.studies.gender.cells import Cell
from dimorph.studies.gender.methods import MAIN, METHODS
from dimorph.studies.gender.problems import LARGE, StudyProblem


def plan(
    problems: Sequence[StudyProblem],
    methods: Sequence[str] = (),
    populations: Sequence[int] = (),
    generations: int = 300,
    extended: bool = False,
) -> list[Cell]:
    """By default the three main methods, at each problem's own populations."""
    cells = []
    for problem in problems:
        for population in sorted(set(populations)) or problem.populations:
            names = list(methods or MAIN)
            if extended and problem.tolerance is not None and population in (populations or LARGE):
                names += [name for name in METHODS if name not in MAIN]
            cells += [Cell(problem, name, population, generations) for name in dict.fromkeys(names)]
    return cells


def default_journal(cells: Sequence[Cell], runs: int, seed: int) -> Path | None:
    """For the journal of a study that has no folder: a file of its own in the user's cache."""
    study = [(cell.keys, cell.generations) for cell in cells], runs, seed
    name = hashlib.sha256(ascii(study).encode()).hexdigest()[:16]
    return jit.CACHE / f"gender-{name}.jsonl" if jit.CACHE else None
