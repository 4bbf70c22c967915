"""A copy of the user's case, set up to run closures. The case itself is only read.

OpenFOAM's `foamDictionary` expands the includes and macros, so the copy stands alone.
"""

import gzip
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from dimorph.errors import InputError
from dimorph.turbulence.openfoam import programs
from dimorph.turbulence.openfoam.export import NAME

CLOSURE = "closure.so"  # beside the cases of a run
FIELDS = ("U", "p", "k", "omega", "nut")
_TIME = r"\d+(\.\d+)?(e[-+]?\d+)?"  # the name of a time's folder, such as 0, 0.5 or 1e+06
OUTPUT = r"verdict\.txt|(samples|walls)\.bin|log\..*"  # what a run writes in its case
# What earlier runs have left in a case
_STATE = re.compile(rf"{OUTPUT}|{_TIME}|postProcessing|dynamicCode").fullmatch
# A directive that must be expanded. A NUL before it shows that the file is binary.
_DIRECTIVE = re.compile(rb"[^\0]*#(s?include|inputMode|calc|eval|codeStream|if)").match  # in text
_HEADER_BYTES = 4096
_CONTROL = """
#remove functions
startFrom latestTime;
stopAt endTime;
endTime {end};
deltaT 1;
writeControl timeStep;
writeInterval 1000000000;
purgeWrite 0;
writeFormat binary;
writeCompression off;
timeFormat general;
timePrecision 12;
runTimeModifiable false;
functions {{ monitor {{ type {name}Monitor; #include "monitorDict" }} }}
"""


def times(case: Path) -> list[Path]:
    """Returns the case's folders of times, in order."""
    found = (path for path in case.glob("*/") if re.fullmatch(_TIME, path.name))
    return sorted(found, key=lambda path: float(path.name))


def _has(path: Path) -> bool:
    """Says whether the file is there, compressed or not."""
    return path.is_file() or path.with_name(f"{path.name}.gz").is_file()


def needed_folders(case: Path) -> list[Path]:
    """Returns the folders that simpleFoam reads, or raises unless the case can run k-ω SST."""
    if _has(case / "constant/momentumTransport"):
        raise InputError(
            f"{case} is for the OpenFOAM of openfoam.org, as it has constant/momentumTransport; "
            "the model is written for that of openfoam.com"
        )
    for name in ("system/controlDict", "system/fvSolution", "constant/turbulenceProperties"):
        if not (case / name).is_file():
            raise InputError(f"{case} is no case for simpleFoam: it has no {name}")
    start = _start(case)
    return [case / "system", case / "constant", *_mesh_times(case, start), start]


def _start(case: Path) -> Path:
    """Returns the latest time that has all the fields."""
    folders = [*case.glob("0.orig"), *times(case)] or [case / "0"]
    missing = {folder: [name for name in FIELDS if not _has(folder / name)] for folder in folders}
    # Of the folders that lack the fewest fields, `min` takes the first, and so the latest.
    start = min(reversed(folders), key=lambda folder: len(missing[folder]))
    if missing[start]:
        raise InputError(
            f"{case} is no case for k-omega SST: {start.name} has no {missing[start][0]}"
        )
    return start


def _mesh_times(case: Path, start: Path) -> list[Path]:
    """Returns the times with a mesh of their own, or raises if the wrong mesh would run."""
    meshed = [folder for folder in times(case) if (folder / "polyMesh").is_dir()]
    if meshed and float(meshed[-1].name) > float(start.name.removesuffix(".orig")):
        raise InputError(
            f"the mesh of {case} is in {meshed[-1].name}, after its fields in {start.name}; "
            "move it to constant/polyMesh"
        )
    is_made = meshed or _has(case / "constant/polyMesh/faces")
    if _is_meshed_in_parallel(case):
        raise InputError(
            f"the mesh of {case} is only in its processor folders; run reconstructParMesh "
            "-constant and reconstructPar -latestTime there first"
        )
    # The dictionaries of meshing tools show which steps make the mesh.
    steps = [*case.glob("system/*MeshDict"), *case.glob("system/create*Dict")]
    if not is_made and [path.name for path in steps] != ["blockMeshDict"]:
        raise InputError(
            f"{case} has no mesh in constant/polyMesh, and blockMesh alone does not make it; "
            "make it first"
        )
    return meshed


def _is_meshed_in_parallel(case: Path) -> bool:
    """Says whether the processor folders hold another mesh than the case's own, decomposed.

    The parts of a decomposed mesh have their addressing in it, and its cells between them.
    """
    parts = [faces.parent for faces in case.glob("processor*/*/polyMesh/faces*")]
    if not all(_has(part / "cellProcAddressing") for part in parts):
        return True
    whole = cell_count(case, "constant")
    # A count of 0 means that no header states one.
    return bool(parts) and (
        not whole or cell_count(case, "processor[0-9]*/constant") not in (0, whole)
    )


def cell_count(case: Path, folders: str) -> int:
    """Returns the count of cells that the headers of the meshes in these folders state."""
    headers = b""
    for path in case.glob(f"{folders}/polyMesh/owner*"):
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            headers += file.read(_HEADER_BYTES)
    return sum(map(int, re.findall(rb"nCells: *(\d+)", headers)))


def copy_case(case: Path, scratch: Path) -> tuple[Path, object]:
    """Returns a copy of the case somewhere in `scratch`, and a digest of all that it holds."""
    folders = needed_folders(case)
    case = case.resolve()
    # The copy lies as deep below "root" as the case does in the file system.
    copy = scratch.resolve() / "root" / case.relative_to(case.anchor)
    files = [file for folder in folders for file in _copy_folder(folder, copy)]
    # An include may climb out of the case, so the copy gets links to all that lies around it.
    for original, mirror in zip([case, *case.parents], [copy, *copy.parents], strict=False):
        with suppress(PermissionError):
            for path in original.iterdir():
                is_state = original == case and _STATE(path.name)
                if not is_state and not (mirror / path.name).exists():
                    (mirror / path.name).symlink_to(path)
    # Only the files directly in system, constant and the times are expanded.
    _expand([path for path in files if path.parent.parent == copy], copy)
    content = [(path.relative_to(copy), sha256(path.read_bytes()).digest()) for path in files]
    return copy.rename(scratch / "case"), sorted(content)


def _copy_folder(top: Path, case: Path) -> list[Path]:
    """Copies a folder without broken links and editors' backups, and returns the new files."""
    copies = []
    for folder, _, names in os.walk(top, followlinks=True):
        target = case / top.name.removesuffix(".orig") / Path(folder).relative_to(top)
        target.mkdir(parents=True, exist_ok=True)
        for name in names:
            if Path(folder, name).is_file() and not name.endswith(("~", ".swp")):
                copies.append(shutil.copyfile(Path(folder, name), target / name))
    return copies


def _expand(files: list[Path], case: Path) -> None:
    """Writes out the files' includes and macros.

    A file that cannot be expanded stays as it is: the solver says why, if it reads that file.
    """
    control = case / "system/controlDict"
    if not programs.expanded(control, case):  # its function objects are not needed
        removal = ["-disableFunctionEntries", "-entry", "functions", "-remove", str(control)]
        programs.run(["foamDictionary", *removal], case, "system/controlDict")
    texts = {path: programs.expanded(path, case) for path in files if _DIRECTIVE(path.read_bytes())}
    for path, text in texts.items():
        if text:
            path.write_bytes(text)


def prepare(copy: Path, subject: str) -> None:
    """Makes the mesh if there is none, and sets the copy to use the model."""
    if not any(copy.glob("*/polyMesh/faces*")):
        programs.run(["blockMesh"], copy, subject)
    model = f'RASModel {NAME}; model {NAME}; closureLibrary "<case>/../{CLOSURE}";'
    _append(copy / "constant/turbulenceProperties", f"simulationType RAS;\nRAS {{ {model} }}")
    # Loose residuals would be met at once, as each run starts from a converged flow.
    # Dictionaries merge, so a number takes the old one's place first.
    emptied = "SIMPLE { residualControl 0; }\nSIMPLE { residualControl {} }"
    _append(copy / "system/fvSolution", emptied)


def set_run(copy: Path, iterations: int, monitor: Mapping[str, object]) -> None:
    """Sets the copy to run from its latest time, with these settings of the monitor."""
    end = float(times(copy)[-1].name) + iterations
    _append(copy / "system/controlDict", _CONTROL.format(end=end, name=NAME))
    settings = "".join(f"{key} {_written(value)};\n" for key, value in monitor.items())
    (copy / "system/monitorDict").write_text(settings, encoding="utf-8")


def _written(value: object) -> str:
    """Returns a number, a word or a list as OpenFOAM writes it."""
    return f"({' '.join(map(_written, value))})" if isinstance(value, list) else str(value)


def _append(path: Path, text: str) -> None:
    """Adds entries to a dictionary, in which a later entry overrules an earlier one."""
    with path.open("a", encoding="utf-8") as file:
        file.write(f"\n{text}\n")
