"""The text files of CFD programs: Tecplot's, and the tables that OpenFOAM writes."""

import math
import re
from itertools import takewhile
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
    """Returns all zones, in POINT or BLOCK order, as one table, or None if it is no such file."""
    above = "".join(takewhile(lambda line: not _NUMBERS(line.encode()), head))
    if not (listed := _VARIABLES.search(above)):
        return None
    names = [quoted or bare for quoted, bare in re.findall(r"\"([^\"]*)\"|([^\s,']+)", listed[1])]
    zones: list[tuple[bytes, list]] = []  # each one's header, and its words with their lines
    header = b" "  # the text since the last numbers; after any, numbers begin a new zone
    for number, line in enumerate(content[:].splitlines(), 1):
        if _NUMBERS(line):
            if header:
                zones.append((header, []))
                header = b""
            zones[-1][1].extend((word, number) for word in line.decode().replace(",", " ").split())
        elif line.strip()[:1] not in b"#":  # neither blank nor a comment
            header += b" " + line
    tables = [_zone(header.decode(), words, len(names)) for header, words in zones]
    # The empty table gives the shape where there is no zone.
    words, lines = np.concatenate([np.empty((0, len(names), 2), object), *tables]).T
    columns = [Cells(pa.chunked_array([cells], pa.string())) for cells in words]
    notes = [f"Read {len(zones)} Tecplot zones as one table."] if len(zones) > 1 else []
    return Grid(names, columns, lines[:1].ravel().astype(int), "line", notes, ",")


def _zone(header: str, words: list[tuple[str, int]], variables: int) -> np.ndarray:
    """Returns a zone's words and their lines, with a row for each point."""
    header = re.sub(r'"[^"]*"', "", header).upper()
    sizes = dict(re.findall(r"\b([IJKN])(?:ODES)?\s*=\s*(\d{1,9})", header.partition("ZONE")[2]))
    points = math.prod(map(int, sizes.values())) if sizes else len(words) // max(variables, 1)
    if "N" in sizes:
        del words[points * variables :]  # the elements follow the nodes
    if len(words) != points * variables or re.search("CELLCENTERED|VARSHARE|PASSIVEVAR", header):
        raise InputError(
            f"a Tecplot zone does not hold {variables} variables at each of {points:,} "
            "points; write all variables at the nodes, in every zone"
        )
    order: Any = "F" if re.search(r"=\s*(FE)?BLOCK", header) else "C"
    return np.array(words, object).reshape((points, variables, 2), order=order)


def flatten_openfoam(content: Content, head: list[str]) -> bytes | None:
    """Returns the lines with no brackets and a name for each column, or None for another file."""
    above = list(takewhile(lambda line: line.startswith("#"), head))
    first = "".join(head[len(above) : len(above) + 1])
    probes = re.findall(r"(?m)^# Probe (\d+) \(", "".join(above))
    if not above or not (probes or _WITH_VECTORS(first)):
        return None
    names = ["Time", *(f"probe{number}" for number in probes)] if probes else []
    # Without probes, the last comment has the names, and forces(pressure viscous) stands for two.
    for stem, parts in re.findall(r"([^\s()#]*)(?:\(([^()]*)\))?", "" if probes else above[-1]):
        names += ["_".join(filter(None, (stem, part))) for part in parts.split() or [""]]
    names = list(filter(None, names))
    # Each item of the first row is a number, or a vector or a tensor in brackets.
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
