"""The options of `dimorph closure`."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from dimorph.errors import InputError


def _option(panel: str, text: str, *flag: str, metavar: str | None = None) -> object:
    return typer.Option(*flag, metavar=metavar, help=text, rich_help_panel=panel)


_basis, _loop = partial(_option, "The closure"), partial(_option, "With OpenFOAM in the loop")


@dataclass
class BasisFlags:
    features: Annotated[
        list[str] | None,
        _basis(
            "Columns to use beside the invariants. With --openfoam: some of viscous, near_wall, "
            "low_re, vortex, shield, outer and limited, or none.",
            metavar="LIST",
        ),
    ] = None
    tensors: Annotated[
        str | None,
        _basis("Such as T1-T4. Default: all not redundant; T1 and T2 in the loop.", metavar="LIST"),
    ] = None
    invariants: Annotated[
        str | None,
        _basis("Such as I1,I2. Default: all not redundant; I1, I2 in the loop.", metavar="LIST"),
    ] = None
    a_priori: Annotated[
        bool,
        _basis(
            "Follow b in every row alike, down to a wall. It is not for a solver.", "--a-priori"
        ),
    ] = False
    no_production: Annotated[
        bool, _basis("Leave the production of k as it is.", "--no-production")
    ] = False


@dataclass
class LoopFlags:
    openfoam: Annotated[
        list[Path] | None,
        _loop("A case for simpleFoam; once for each FILE, in order.", metavar="CASE"),
    ] = None
    case_weight: Annotated[
        list[float] | None, _loop("How much each case counts. Default: equally.", metavar="WEIGHT")
    ] = None
    test_openfoam: Annotated[
        list[Path] | None,
        _loop("The case of each --test. It is never learnt from.", metavar="CASE"),
    ] = None
    no_finer: Annotated[bool, _loop("Skip the check on finer meshes.", "--no-finer")] = False
    runs: Annotated[int, _loop("Solver runs, with those on disk.", metavar="N")] = 200
    guess: Annotated[list[Path] | None, _loop("A closure to start from.", metavar="MODEL")] = None
    template: Annotated[
        str | None,
        _loop("Fit only its constants, as in 'g2 = a + b*viscous; gk = c'.", metavar="FORMULAS"),
    ] = None
    preset: Annotated[str | None, _loop("The gender paper's algorithms: gep or ggep.")] = None
    folder: Annotated[Path | None, _loop("For the runs. Default: beside --out.")] = None
    channel_weight: Annotated[
        float, _loop("Of the built-in flows that guard against harm; 0 for none.", metavar="SHARE")
    ] = 0.1


def named(text: str | None, known: Collection[str], option: str) -> list[str]:
    """Takes "T1,T2,T3", "1 2 3" and "T1-T3" alike."""
    names, numbers = list(known), set[int]()
    one = rf"{names[0][0]}?([1-9][0-9]?)"
    for item in [] if text is None else re.split(r"[,\s]+", text.strip(", ")):
        ends = re.fullmatch(rf"{one}(?:-{one})?", item, re.IGNORECASE)
        span = range(int(ends[1]), int(ends[2] or ends[1]) + 1) if ends else range(0)
        if not span or span[-1] > len(names):
            raise InputError(f"{option} takes some of {names[0]} to {names[-1]}, not {item!r}")
        numbers.update(span)
    return [names[number - 1] for number in sorted(numbers)]
