"""A closure as a folder that `wmake libso` builds into a RAS model over k-ω SST."""

import re
from pathlib import Path

from dimorph.errors import InputError
from dimorph.formula.formula import Formula
from dimorph.io.overwriting import check_folder, check_outputs, make_folder, write_output
from dimorph.turbulence.export import Routine
from dimorph.turbulence.model import Closure
from dimorph.turbulence.tensors import PRODUCTION, SHIELD

KIND = "a file of an OpenFOAM model"
NAME = "dimorphSST"  # of the model, as the library's sources spell it
LIBRARY = Path(__file__).with_name("library")
SOURCES = ("Make/files", "Make/options", "closure.H", "model.H", "model.C", "monitor.H")

# The features that the model computes, each from 0 to 1. Any other is a field of the case.
FEATURES = ("limited", "outer", "viscous", "low_re", "near_wall", "vortex", SHIELD)
WALL = "wall_distance"  # which it knows too, in the case's unit
_WORD = re.compile(r"[A-Za-z][A-Za-z0-9_]*").fullmatch


def routine(closure: Closure, name: str = NAME) -> str:
    """Returns the content of closure.C. A feature that no formula uses is not asked of the case."""
    used = closure.used_features
    if unfit := [feature for feature in used if not _WORD(feature)]:
        raise InputError(
            f"the feature {unfit[0]!r} cannot name a field in OpenFOAM: use only letters, digits "
            "and _ in the name"
        )
    kept = closure.used_variables  # the formulas are parsed again with these alone
    terms = {tensor: Formula.parse(str(g), kept) for tensor, g in closure.terms.items()}
    source = Routine(terms, kept, f"{name}_b", closure.reach).c()
    arguments = "".join(f"values[{k}], " for k in range(len(used)))
    outputs = "b, &production" if PRODUCTION in closure.terms else "b"
    return f"""#include "closure.H"
{source}
static double {name}_call(const double grad[9], double tau, const double values[], double b[9])
{{
    double production = 0.0;
    {name}_b(grad, tau, {arguments}{outputs});
    return production;
}}

static const char *const {name}_features[] = {{{"".join(f'"{f}", ' for f in used)}0}};

const {name}Closure {name}_closure =
    {{{name}_call, {name}_features, {closure.k_ratio!r}, {closure.least_viscosity!r}}};
"""


def instructions(closure: Closure, name: str) -> str:
    """Returns the text that says how to build the model, and how to use it in a case."""
    fields = [f for f in closure.used_features if f not in (*FEATURES, WALL)]
    wanted = "".join(f"The first time's folder needs a scalar field named {f}.\n" for f in fields)
    return f"""Run `wmake libso` in the model's folder. Then add to the case's system/controlDict:

    libs ("lib{name}.so");

and in constant/turbulenceProperties, name this model in place of kOmegaSST:

    RAS {{ RASModel {name}; }}

The fields, wall functions, schemes and kOmegaSSTCoeffs stay as they are for kOmegaSST.
{wanted}"""


def write_library(closure: Closure, folder: Path, name: str = NAME, force: bool = False) -> None:
    """Writes the model's sources into the folder, under this name."""
    if not _WORD(name):
        raise InputError(f"{name!r} cannot name a model: use only letters, digits and _")
    if name in ("kOmegaSST", "SST", "RASModel"):
        raise InputError(f"{name!r} cannot name a model: OpenFOAM or its sources have that name")
    files = {path: (LIBRARY / path).read_text("utf-8").replace(NAME, name) for path in SOURCES}
    files["closure.C"] = routine(closure, name)
    files["README"] = f"{closure}\n\n{instructions(closure, name)}"
    # A folder with monitor.H holds an earlier export, and may be written to again.
    check_folder(folder, force or (folder / "monitor.H").exists())
    make_folder(folder)
    make_folder(folder / "Make")
    # wmake goes by the times, so a new closure then costs only its own file.
    changed = {}
    for file, text in files.items():
        path = folder / file
        if not path.is_file() or path.read_bytes() != text.encode():
            changed[path] = text
    check_outputs([(path, KIND) for path in changed], [], force)
    for path, text in changed.items():
        write_output(path, text, KIND)
