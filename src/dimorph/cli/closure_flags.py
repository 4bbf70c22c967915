import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from dimorph.cli.common import option
from dimorph.errors import InputError

_basis = partial(option, panel="The closure")
_loop = partial(option, panel="With OpenFOAM in the loop")


@dataclass
class BasisFlags:
    """What a closure may be made of."""

    features: Annotated[
        list[str] | None,
        _basis(
            "LIST",
            "Columns to use beside the invariants. With --openfoam: some of viscous, near_wall, "
            "low_re, vortex, shield, outer and limited, or none.",
        ),
    ] = None
    tensors: Annotated[
        str | None,
        _basis("LIST", "Such as T1-T4. Default: all not redundant; T1 and T2 in the loop."),
    ] = None
    invariants: Annotated[
        str | None, _basis("LIST", "Such as I1,I2. Default: all not redundant; I1, I2 in the loop.")
    ] = None
    a_priori: Annotated[
        bool,
        _basis(
            None,
            "Follow b in every row alike, down to a wall. It is not for a solver.",
            "--a-priori",
        ),
    ] = False
    no_production: Annotated[
        bool, _basis(None, "Leave the production of k as it is.", "--no-production")
    ] = False


@dataclass
class LoopFlags:
    """The options that need `--openfoam`."""

    openfoam: Annotated[
        list[Path] | None, _loop("CASE", "A case for simpleFoam; once for each FILE, in order.")
    ] = None
    case_weight: Annotated[
        list[float] | None, _loop("WEIGHT", "How much each case counts. Default: equally.")
    ] = None
    test_openfoam: Annotated[
        list[Path] | None, _loop("CASE", "The case of each --test. It is never learnt from.")
    ] = None
    no_finer: Annotated[bool, _loop(None, "Skip the check on finer meshes.", "--no-finer")] = False
    runs: Annotated[int, _loop("N", "Solver runs, with those on disk.")] = 200
    guess: Annotated[list[Path] | None, _loop("MODEL", "A closure to start from.")] = None
    template: Annotated[
        str | None, _loop("FORMULAS", "Fit only its constants, as in 'g2 = a + b*viscous; gk = c'.")
    ] = None
    preset: Annotated[str | None, _loop("NAME", "The gender paper's algorithms: gep or ggep.")] = (
        None
    )
    folder: Annotated[Path | None, _loop("PATH", "For the runs. Default: beside --out.")] = None
    channel_weight: Annotated[
        float, _loop("SHARE", "Of the built-in flows that guard against harm; 0 for none.")
    ] = 0.1


def named(text: str | None, known: Collection[str], flag: str) -> list[str]:
    """Returns the known names that a text such as "T1,T2,T3", "1 2 3" or "T1-T3" lists."""
    names = list(known)
    # The names are one letter and a count from 1. The letter may be left out.
    one_name = rf"{names[0][0]}?([1-9][0-9]?)"
    numbers: set[int] = set()
    for item in [] if text is None else re.split(r"[,\s]+", text.strip(", ")):
        # An item is one name or a range of them, whose first and last numbers are the groups.
        ends = re.fullmatch(rf"{one_name}(?:-{one_name})?", item, re.IGNORECASE)
        span = range(int(ends[1]), int(ends[2] or ends[1]) + 1) if ends else range(0)
        if not span or span[-1] > len(names):
            raise InputError(f"{flag} takes some of {names[0]} to {names[-1]}, not {item!r}")
        numbers.update(span)
    return [names[number - 1] for number in sorted(numbers)]
