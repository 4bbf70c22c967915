"""OpenFOAM's programs, and the model that training builds with them once."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from dimorph.blackbox.external.processes import running
from dimorph.errors import InputError
from dimorph.turbulence.model import SST
from dimorph.turbulence.openfoam.export import LIBRARY, NAME, SOURCES, write_library

HOW_TO_INSTALL = (
    "Source the etc/bashrc of an OpenFOAM from openfoam.com that has its headers, or install one: "
    "micromamba create -n openfoam -c conda-forge openfoam=2412; micromamba activate openfoam; "
    "export GXX=g++; ln -s include/OpenFOAM-2412/src $CONDA_PREFIX/src"
)
LONGEST_CAUSE = 400  # characters of a log, in an error
Say = Callable[[str], None]

# A run that blows up is left to say so, and not stopped with a trace.
VARIABLES = {"FOAM_SIGFPE": "false"}


def c_compiler() -> str:
    """Returns the compiler that CC names, or else cc or gcc."""
    return shutil.which(os.getenv("CC", "cc")) or "gcc"


def _require() -> None:
    """Raises an error unless OpenFOAM from openfoam.com and a C compiler are set up."""
    # The versions of openfoam.org are such as 12 or dev, and those of openfoam.com such as v2412.
    if re.fullmatch(r"\d\d?|dev", version := os.getenv("WM_PROJECT_VERSION", "")):
        raise InputError(f"this is OpenFOAM {version} from openfoam.org. {HOW_TO_INSTALL}")
    for program in ("simpleFoam", "wmake"):
        if not shutil.which(program) or "WM_PROJECT_DIR" not in os.environ:
            raise InputError(
                f"this needs OpenFOAM, and its {program} is not set up. {HOW_TO_INSTALL}"
            )
    if not shutil.which(c_compiler()):
        raise InputError("this needs a C compiler: install gcc, or name one in CC")


def run(command: Sequence[str], folder: Path, subject: str, **variables: str) -> None:
    """Runs a program in the folder, and raises an error with the cause from its log if it fails."""
    program = Path(command[0]).name
    log = folder / f"log.{program}"
    with (
        log.open("wb") as file,
        running(command, folder, VARIABLES | variables, [file, file]) as process,
    ):
        status = process.wait()
    if status:
        text = log.read_text("utf-8", errors="replace")
        # The cause starts at OpenFOAM's or the compiler's error. With neither, it is the log's end.
        start = max(text.find("FOAM FATAL"), text.find("error:"))
        cause = " ".join(text[start if start >= 0 else -LONGEST_CAUSE :].split())[:LONGEST_CAUSE]
        raise InputError(f"{subject}: {program} failed: {cause}")


def expanded(dictionary: Path, case: Path) -> bytes:
    """Returns a dictionary's text with no include or macro left, or nothing if it is unreadable."""
    name = dictionary.relative_to(case).as_posix()
    # Seventeen digits keep every double exact.
    command = ["foamDictionary", "-expand", "-precision", "17", name]
    output = subprocess.run(command, cwd=case, capture_output=True).stdout
    return output.partition(f'// "{name}"'.encode())[2]  # a compiler's messages may come first


def short_digest(*parts: object) -> str:
    """Returns a hash of values that `repr` writes in full."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def silent(_: str) -> None:
    """Prints nothing, for a caller that wants no word of progress."""


def library(say: Say = silent) -> Path:
    """Returns the built model, which loads each closure from a small library of its own."""
    _require()
    cache = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache", "dimorph")
    build = list(map(os.getenv, ("WM_PROJECT_DIR", "WM_PROJECT_VERSION", "WM_OPTIONS")))
    sources = [(LIBRARY / name).read_bytes() for name in SOURCES]
    path = cache / f"lib{NAME}-{short_digest(build, sources)}.so"
    if not path.is_file():
        say("Building the model for this OpenFOAM. It takes about half a minute, once.")
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            write_library(SST, Path(folder))
            try:
                run(["wmake", "libso"], Path(folder), "the model", FOAM_USER_LIBBIN=folder)
            except InputError as error:
                raise InputError(f"{error}. {HOW_TO_INSTALL}") from None
            next(Path(folder).glob(f"lib{NAME}.*")).replace(path)
    return path
