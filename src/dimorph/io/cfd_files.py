"""The text files of CFD programs: Tecplot's, and the tables that OpenFOAM writes."""

import math
import re
from itertools import groupby, takewhile
from typing import Any

import numpy as np
import pyarrow as pa

from dimorph.errors import InputError
from dimorph.io.files import Content
from dimorph.io.grid import Cells, Grid

_VARIABLES = re.compile(r"(?im)^\s*VARIABLES\s*=((?:\s*,?\s*\"[^\"]*\")+|[^\r\n]*)")
_NUMBERS = re.compile(rb"\s*[-+.\d][-+.,\dEeDd\s]*$|\s*([-+.\d].*)?(?i:nan|inf)").match
_WITH_VECTORS = re.compile(r"\s*[-+.\de]+\s[^,;]*\([-+.\de]+ [-+.\de]+ [-+.\de ]+\)[^,;]*$").match
_UNSET = re.compile(rb"-1(\.0*)?e\+(300|37)\b")  # what a probe outside the mesh reads
_COMPONENTS = {3: "x y z", 6: "xx xy xz yy yz zz", 9: "xx xy xz yx yy yz zx zy zz"}


def read_tecplot(content: Content, head: list[str]) -> Grid | None:
    """All zones as one table, in POINT or BLOCK order. None if it is no such file."""
    above = "".join(takewhile(lambda line: not _NUMBERS(line.encode()), head))
    if not (listed := _VARIABLES.search(above)):
        return None
    names = [a or b for a, b in re.findall(r"\"([^\"]*)\"|([^\s,']+)", listed[1])]
    filled = ((n, s) for n, s in enumerate(content[:].splitlines(), 1) if s.strip()[:1] not in b"#")
    zones, zone = [np.empty((0, len(names), 2), object)], ""
    for is_data, run in groupby(filled, lambda pair: bool(_NUMBERS(pair[1]))):
        if not is_data:
            zone = re.sub(r'"[^"]*"', "", b" ".join(line for _, line in run).decode()).upper()
            continue
        found = [(word, n) for n, line in run for word in line.decode().replace(",", " ").split()]
        sizes = dict(re.findall(r"\b([IJKN])(?:ODES)?\s*=\s*(\d{1,9})", zone.partition("ZONE")[2]))
        points = math.prod(map(int, sizes.values())) if sizes else len(found) // max(len(names), 1)
        count = points * len(names)
        if "N" in sizes:
            del found[count:]  # the elements follow the nodes
        if len(found) != count or re.search("CELLCENTERED|VARSHARE|PASSIVEVAR", zone):
            raise InputError(
                f"a Tecplot zone does not hold {len(names)} variables at each of {points:,} "
                "points; write all variables at the nodes, in every zone"
            )
        order: Any = "F" if re.search(r"=\s*(FE)?BLOCK", zone) else "C"
        zones.append(np.array(found, object).reshape((points, len(names), 2), order=order))
    words, lines = np.concatenate(zones).T
    columns = [Cells(pa.chunked_array([cells], pa.string())) for cells in words]
    notes = [f"Read {len(zones) - 1} Tecplot zones as one table."] if len(zones) > 2 else []
    return Grid(names, columns, lines[:1].ravel().astype(int), "line", notes, ",")


def flatten_openfoam(content: Content, head: list[str]) -> bytes | None:
    """The same lines with a name for each probe and component, and no brackets, or else None."""
    above = list(takewhile(lambda line: line.startswith("#"), head))
    first = "".join(head[len(above) : len(above) + 1])
    probes = re.findall(r"(?m)^# Probe (\d+) \(", "".join(above))
    if not above or not (probes or _WITH_VECTORS(first)):
        return None
    names = ["Time", *(f"probe{number}" for number in probes)] if probes else []
    for stem, parts in re.findall(r"([^\s()#]*)(?:\(([^()]*)\))?", "" if probes else above[-1]):
        names += ["_".join(filter(None, (stem, part))) for part in parts.split() or [""]]
    names = list(filter(None, names))
    sizes = [len(item.split()) for item in re.findall(r"(?<=\()[^()]+(?=\))|[^\s()]+", first)]
    if len(names) == len(sizes):
        names = [
            f"{name}_{part}" if size > 1 else name
            for name, size in zip(names, sizes, strict=True)
            for part in _COMPONENTS.get(size, "").split() or range(size)
        ]
    body = content[len("".join(above).encode()) :].translate(bytes.maketrans(b"()", b"  "))
    body = _UNSET.sub(b"nan", body)
    return ("\n" * (len(above) - 1) + " ".join(names) + "\n").encode() + body
