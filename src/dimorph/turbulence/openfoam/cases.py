"""Four standard flows as cases for simpleFoam with k-ω SST.

Each runs along x with a bulk velocity of 1. All but the step are periodic.
Run blockMesh on it first.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy.optimize import brentq

from dimorph.errors import InputError
from dimorph.io.files import PathLike
from dimorph.settings import whole_number

# The hill of Almeida, Durão and Heitor (1993), which is 28 mm high: up to each x, a cubic.
_HILL = {
    9: (28.0, 0.0, 6.775070969851e-03, -2.124527775800e-03),
    14: (25.07355893131, 0.9754803562315, -1.016116352781e-01, 1.889794677828e-03),
    20: (25.79601052357, 0.8206693007457, -9.055370274339e-02, 1.626510569859e-03),
    30: (40.46435022819, -1.379581654948, 1.945884504128e-02, -2.070318932190e-04),
    40: (17.92461334664, 0.8743920332081, -5.567361123058e-02, 6.277731764683e-04),
    54: (56.39011190988, -2.010520359035, 1.644919857549e-02, 2.674976141766e-05),
}
_LENGTH, _HEIGHT = 9.0, 3.036
_FAR = 1000  # the length of a single periodic cell, whose faces then hardly couple it to itself
_MILLIMETRES = 28  # the hill's height
_CAUTIOUS = 0.85, 0.9  # the relaxation with wall functions
_PATCHES = {  # their corners, and their types in a channel
    "inlet": ("0 4 7 3", "cyclic; neighbourPatch outlet"),
    "outlet": ("1 2 6 5", "cyclic; neighbourPatch inlet"),
    "bottom": ("0 1 5 4", "wall"),
    "top": ("3 7 6 2", "symmetryPlane"),
    "back": ("0 3 2 1", "empty"),
    "front": ("4 5 6 7", "empty"),
}
_FIELDS = {  # dimensions, first value, and condition at a wall
    "U": ("0 1 -1", "(1 0 0)", "noSlip"),
    "p": ("0 2 -2", "0", "zeroGradient"),
    "k": ("0 2 -2", "0.005", "fixedValue; value uniform 1e-15"),
    "omega": ("0 0 -1", "2", "omegaWallFunction; value $internalField"),
    "nut": ("0 2 -1", "0", "nutLowReWallFunction; value uniform 0"),
}
_WALL_FUNCTIONS = {
    "k": "kqRWallFunction; value $internalField",
    "nut": "nutUSpaldingWallFunction; value uniform 0",
}
_INFLOW = "inflow { type fixedValue; value uniform %s; } outflow { type zeroGradient; }"
_OPEN_ENDS = {
    "U": _INFLOW % "(1 0 0)",
    "p": "inflow { type zeroGradient; } outflow { type fixedValue; value uniform 0; }",
    "k": _INFLOW % "1e-4",
    "omega": _INFLOW % "2",
    "nut": '"(in|out)flow" { type calculated; value uniform 0; }',
}
_HEADER = "FoamFile { version 2.0; format ascii; class %s; object %s; }\n\n"
_FIELD = """dimensions [%s 0 0 0 0];
internalField uniform %s;
boundaryField
{
    #includeEtc "caseDicts/setConstraintTypes"
    wall { type %s; }
    %s
}
"""
_DRIVE = "drive { type meanVelocityForce; selectionMode all; fields (U); Ubar (%.8g 0 0); }\n"
_CONTROL = """application simpleFoam;
startFrom latestTime;
startTime 0;
stopAt endTime;
endTime 2000;
deltaT 1;
writeControl timeStep;
writeInterval 2000;
writePrecision 12;
"""
_SCHEMES = """ddtSchemes { default steadyState; }
gradSchemes { default Gauss linear; }
divSchemes
{
    default none;
    div(phi,U) bounded Gauss linearUpwind grad(U);
    div(phi,k) bounded Gauss upwind;
    div(phi,omega) bounded Gauss upwind;
    div((nuEff*dev2(T(grad(U))))) Gauss linear;
}
laplacianSchemes { default Gauss linear corrected; }
interpolationSchemes { default linear; }
snGradSchemes { default corrected; }
wallDist { method meshWave; }
"""
_SOLUTION = """solvers
{
    p { solver GAMG; smoother GaussSeidel; tolerance 1e-12; relTol 0.1; }
    "(U|k|omega)" { solver PBiCGStab; preconditioner DILU; tolerance 1e-14; relTol 0.1; }
}
SIMPLE { consistent yes; pRefCell 0; pRefValue 0; }
relaxationFactors { equations { U %s; "(k|omega)" %s; } }
"""


class _Layout(NamedTuple):
    mesh: str  # of blockMeshDict
    relaxation: tuple[float, float]  # of U, and of k and omega
    mean_velocity: float | None = 1.0  # of a periodic flow


def write_case(
    flow: str,
    folder: PathLike,
    reynolds: float,
    cells: int | None = None,
    wall_functions: bool = False,
) -> None:
    """Writes a standard flow as a case for simpleFoam with k-ω SST, into an empty folder.

    Parameters
    ----------
    flow : {"channel", "duct", "hill", "step"}
        Half a channel, with its wall at y = 0; a quarter of a square duct, with its walls at y = 0
        and z = 0; periodic hills; or a flat plate that ends in a step at x = 0.
    reynolds : float
        Of the bulk velocity, which is 1, and the half-width or the height of the hill or step,
        which is 1 too.
    cells : int, optional
        Across the flow.
    wall_functions : bool
        Whether to use them, on an even mesh. Otherwise the mesh resolves the walls.
    """
    if flow not in _FLOWS:
        raise InputError(f"the flows are {', '.join(_FLOWS)}, and {flow!r} is none of them")
    if not 0 < reynolds < 1e12:
        raise InputError(f"the Reynolds number must be positive, not {reynolds!r}")
    if any(Path(folder).glob("*")):
        raise InputError(f"{folder} is not empty: name another folder for the case")
    lay_out, usual_cells = _FLOWS[flow]
    cells = whole_number("cells", usual_cells if cells is None else cells, 4)
    grading = 1 if wall_functions else _grading(reynolds, usual_cells)
    mesh, relaxation, drive = lay_out(cells, grading)  # the drive is a periodic flow's velocity
    files = {
        "system/blockMeshDict": mesh,
        "system/controlDict": _CONTROL,
        "system/fvSchemes": _SCHEMES,
        "system/fvSolution": _SOLUTION % (_CAUTIOUS if wall_functions else relaxation),
        "constant/transportProperties": f"transportModel Newtonian;\nnu {1 / reynolds};\n",
        "constant/turbulenceProperties": "simulationType RAS;\nRAS { RASModel kOmegaSST; }\n",
    }
    if drive:
        files["constant/fvOptions"] = _DRIVE % drive
    for name, (dimensions, value, wall) in _FIELDS.items():
        wall = _WALL_FUNCTIONS.get(name, wall) if wall_functions else wall
        files[f"0/{name}"] = _FIELD % (dimensions, value, wall, "" if drive else _OPEN_ENDS[name])
    for name, text in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        field = "volVectorField" if name == "0/U" else "volScalarField"
        kind = field if path.name in _FIELDS else "dictionary"
        path.write_text(_HEADER % (kind, path.name) + text, encoding="utf-8")


def _channel(cells: int, grading: float) -> _Layout:
    """Lays out half a channel. Its last cell is `grading` times as high as that at the wall."""
    return _Layout(_periodic(f"(1 {cells} 1) simpleGrading (1 {grading} 1)"), (0.95, 0.95))


def _duct(cells: int, grading: float) -> _Layout:
    """Lays out a quarter of a square duct."""
    shape = f"(1 {cells} {cells}) simpleGrading (1 {grading} {grading})"
    return _Layout(_periodic(shape, back="wall", front="symmetryPlane"), (0.95, 0.9))


def _hill(cells: int, grading: float) -> _Layout:
    """Lays out hills of height 1, with crests at x = 0 and 9. The bulk velocity is at a crest."""
    x = np.linspace(0, _LENGTH, 721)
    mm = _MILLIMETRES * np.minimum(x, _LENGTH - x)  # the distance from the nearest crest
    cubics = [polyval(mm, coefficients) for coefficients in _HILL.values()]
    y = np.select([mm < end for end in _HILL], cubics).clip(0, _MILLIMETRES) / _MILLIMETRES
    outline = np.c_[x, y][1:-1]  # its ends are corners of the block already
    # The floor's two curved edges, from corner 0 to 1 at z = 0 and from 4 to 5 at z = 1
    edges = "".join(
        f"    polyLine {ends} ({' '.join(f'({a:.6g} {b:.8g} {z})' for a, b in outline)})\n"
        for ends, z in (("0 1", 0), ("4 5", 1))
    )
    # Each triple is blockMesh's: a share of the length, a share of the cells, and their grading.
    to_both_walls = "1" if grading == 1 else "((0.5 0.58 30) (0.5 0.42 0.025))"
    shape = f"({round(4 * cells / 3)} {cells} 1) simpleGrading (1 {to_both_walls} 1)"
    mesh = _periodic(shape, _LENGTH, 1, _HEIGHT, top="wall") + f"edges\n(\n{edges});\n"
    # The flux over a crest, divided by the mean height, is the mean velocity in the volume.
    return _Layout(mesh, (0.9, 0.9), (_HEIGHT - 1) / (_HEIGHT - y[1:].mean()))


def _step(cells: int, grading: float) -> _Layout:
    """Lays out a flat plate at y = 1 from x = -60, which steps down to y = 0 at x = 0."""
    # Corners 0 to 8 are a 3 × 3 grid at z = 0, by rows from below, and 9 to 17 those at z = 1.
    outline = [(x, y) for y in (0, 1, 7) for x in (-60, 0, 30)]
    corners = " ".join(f"({x} {y} {z})" for z in (0, 1) for x, y in outline)
    half = cells // 2
    up = 8 * grading
    down = f"((0.5 0.5 {grading**0.5}) (0.5 0.5 {grading**-0.5}))"
    along = "((0.3 0.7 1.5) (0.7 0.3 6))"
    # The blocks lie over the plate, behind it above the step's height, and behind it below that.
    mesh = f"""vertices ({corners});
blocks
(
    hex (3 4 7 6 12 13 16 15) ({half} {cells} 1) simpleGrading (((1 1 8) (1 1 0.03)) {up} 1)
    hex (4 5 8 7 13 14 17 16) ({cells} {cells} 1) simpleGrading ({along} {up} 1)
    hex (1 2 5 4 10 11 14 13) ({cells} {half} 1) simpleGrading ({along} {down} 1)
);
defaultPatch {{ name sides; type empty; }}
boundary
(
    inflow {{ type patch; faces ((3 12 15 6)); }}
    outflow {{ type patch; faces ((5 8 17 14) (2 5 14 11)); }}
    bottom {{ type wall; faces ((3 4 13 12) (1 10 13 4) (1 2 11 10)); }}
    top {{ type symmetryPlane; faces ((6 15 16 7) (7 16 17 8)); }}
);
"""
    return _Layout(mesh, (0.9, 0.8), None)


# Each flow's layout, and its usual count of cells across
_FLOWS = {"channel": (_channel, 48), "duct": (_duct, 20), "hill": (_hill, 36), "step": (_step, 24)}


def _grading(reynolds: float, cells: int) -> float:
    """Returns the grading at which the first of so many cells is about a wall unit high."""
    friction = 0.073 * (2 * reynolds) ** -0.25  # the coefficient, by Dean (1978)
    # A wall unit is nu/u_tau, with nu = 1/Re and u_tau = sqrt(friction/2).
    first = 1 / (reynolds * np.sqrt(friction / 2))
    if first * cells >= 1:
        return 1.0
    # The cells' heights are a geometric series with the ratio r, and must add up to 1.
    growth = brentq(lambda r: first * (r**cells - 1) / (r - 1) - 1, 1 + 1e-9, 10)
    return round(growth ** (cells - 1), 2)  # the last cell's height over the first's


def _periodic(
    shape: str, length: float = _FAR, floor: float = 0, height: float = 1, **types: str
) -> str:
    """Returns a mesh of one block. Its patches have these types, or else a half channel's."""
    outline = [(0, floor), (length, floor), (length, height), (0, height)]
    corners = " ".join(f"({x} {y} {z})" for z in (0, 1) for x, y in outline)
    patches = "".join(
        f"    {name} {{ type {types.get(name, usual)}; faces (({face})); }}\n"
        for name, (face, usual) in _PATCHES.items()
    )
    block = f"hex (0 1 2 3 4 5 6 7) {shape}"
    return f"vertices ({corners});\nblocks ({block});\nboundary\n(\n{patches});\n"
