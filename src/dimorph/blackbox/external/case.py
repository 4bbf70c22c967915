"""A case file: what to evolve, and how to run the solver. Each mistake is named with its key."""

import hashlib
import os
import re
import shlex
import shutil
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PositiveFloat,
    ValidationError,
)

from dimorph.blackbox.definition import MAX_OUTPUTS, names
from dimorph.blackbox.external import sources
from dimorph.blackbox.external.job import SolverJob
from dimorph.errors import InputError
from dimorph.formula.formula import Formula
from dimorph.io.files import about, if_damaged, read_content
from dimorph.settings import Settings, resolve_settings

MAX_BYTES = 10**6
_CODE = {*sources.SUFFIXES, ".f", ".sh", ".m", ".jl"} - {".txt"}  # suffixes of source files
_SHELL_WORDS = {"&&", "||", "|", ">", ">>", "<", "2>&1", "&"}


def _int_if_whole(value: Any) -> Any:
    """Returns a float such as 1e4 as an integer, and anything else as it is."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _inside(name: str) -> str:
    """Returns a path that stays within its folder, and refuses any other."""
    if (path := PurePath(name)).anchor or ".." in path.parts or not path.parts:
        raise ValueError
    return name


# The system takes no NUL character in a path, a command or the environment.
_Text = Annotated[str, Field(pattern=r"^[^\x00]+$")]
_File = Annotated[_Text, AfterValidator(_inside)]
_Variable = Annotated[str, Field(pattern=r"^[^\x00=]+(=[^\x00]*)?$")]  # NAME or NAME=value
_Words = Annotated[list[Annotated[str, Field(pattern=r"^[^\x00]*$")]], Field(min_length=1)]
_Whole = Annotated[int, BeforeValidator(_int_if_whole)]
_Count = Annotated[_Whole, Field(ge=1)]
_Batch = Annotated[_Count, Field(le=10_000)]


class Keys(BaseModel, strict=True, use_attribute_docstrings=True):
    """The text under a key says what it must be. `Search` checks those that may be anything."""

    variables: dict[str, Any]
    """a table of ranges: [variables] y = [0, 1]"""
    outputs: Any = "formula"
    template: Path = Field(strict=False)
    """text in quotes"""
    file: _File
    """the name of a file inside the template"""
    language: sources.Language
    """one of fortran, c, python, text"""
    command: list[_Words]
    """a list of words in quotes, such as ["./solver", "in.dat"], or a list of such lists"""
    result: _File | None = None
    """the name of a file inside the template"""
    bias_file: _File | None = None
    """the name of a file inside the template"""
    time_limit: PositiveFloat = 3600
    """a positive number of seconds"""
    environment: list[_Variable] = []
    """a list of variables, such as ["LICENCE_SERVER", "OMP_NUM_THREADS=4"]"""
    runs: _Count = 1000
    """a whole number of at least 1"""
    jobs: _Batch | None = None
    """a whole number from 1 to 10000"""
    batch: _Batch | None = None
    """a whole number from 1 to 10000"""
    seed: _Whole | None = Field(None, ge=0, lt=2**63)
    """a whole number of at least 0"""
    folder: Path = Field(strict=False)
    """text in quotes"""
    keep: Literal["best", "all"] = "best"
    """one of best, all"""
    give_up_after: _Count = 20
    """a whole number of at least 1"""
    points: _Text | None = None
    """the name of a table"""
    guesses: Any = None
    constraints: Any = None
    formula_template: Any = None
    operators: str | list | None = None
    """a list, such as ["+", "exp"]"""
    max_size: Any = None
    settings: str | dict | None = None
    """one of gep, ggep, or a table"""


KEYS = tuple(Keys.model_fields)


class Case(Keys):
    """The keys, with what follows from them."""

    path: Path
    inputs: list[str] = []  # the arguments that the command line added
    search: dict[str, Any] = {}  # the arguments of `Search`, but for the seed
    exported: dict[str, str] = {}  # the value of each variable in `environment`
    form: bytes | None = None  # the template's own `file`, if it has marks to fill
    judge: Any = None  # a `Judge`, if the solver prints no cost
    if_changed: str = (  # what is said when the runs on disk are of another solver
        "had another template, command, variables or outputs, so their costs may no longer hold; "
        "name another --folder, or say --same-solver"
    )

    def source(self, formulas: Mapping[str, Formula]) -> bytes:
        """Returns what `file` holds in the run of these formulas."""
        return sources.fill(self.form, formulas, self.language)

    def job(self, formulas: Mapping[str, Formula], folder: Path) -> SolverJob:
        """Returns the run of these formulas in that folder."""
        return SolverJob(
            self.template,
            folder,
            self.file,
            self.source(formulas),
            self.command,
            self.time_limit,
            self.result,
            self.exported,
            self.bias_file,
            self.judge,
        )

    def fingerprint(self) -> str:
        """Returns a hash of what decides a formula's cost, wherever the case has been moved to."""
        meaning = self.search["variables"], self.search["outputs"], self.result
        digest = hashlib.sha256(repr(meaning).encode())
        for folder, folders, files in os.walk(self.template, followlinks=True):
            folders[:] = _essential(folders)  # in place, so that the walk skips the rest
            for name in _essential(files):
                path = Path(folder, name)
                digest.update(os.fsencode(path.relative_to(self.template).as_posix()))
                digest.update(_file_hash(path))
        home = str(self.path.resolve().parent)
        for command in self.command:
            for k, word in enumerate(command):
                # Any other file that a command names may be one that it writes, such as a log.
                is_input = k == 0 or word in self.inputs or PurePath(word).suffix.lower() in _CODE
                if is_input and PurePath(word).is_absolute() and Path(word).is_file():
                    digest.update(_file_hash(Path(word)))
                else:
                    digest.update(os.fsencode(word.replace(home, "{case}")) + b"\0")
        return digest.hexdigest()[:16]


def _essential(names: list[str]) -> list[str]:
    """Returns the names in order, without hidden files, backups and Python's caches."""
    return sorted(name for name in names if not re.search(r"^\.|~$|^__pycache__$", name))


def _file_hash(path: Path) -> bytes:
    """Returns the hash of a file."""
    if not path.is_file():
        raise InputError(f"template: cannot copy {path}, which is not an ordinary file")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def read_case(path: Path, extra: Sequence[str] = (), **overrides: Any) -> Case:
    """Reads and checks a case file.

    `extra` goes to the end of the last command. Overrides that are not None replace keys.
    """
    content = read_content(path, MAX_BYTES)[:]  # the slice copies a mapped file to bytes
    with about(path):
        with if_damaged("it is not valid TOML in UTF-8: {}"):
            keys = tomllib.loads(content.decode("utf-8-sig"))
        keys |= {key: value for key, value in overrides.items() if value is not None}
        return _completed(_validated(path, keys), extra)


def _validated(path: Path, keys: dict[str, Any]) -> Case:
    """Returns the case with its defaults, or raises an error that names the first bad key."""
    _refuse_unknown(keys, KEYS, "")
    language = sources.SUFFIXES.get(PurePath(str(keys.get("file"))).suffix.lower())
    defaults = {
        "template": "template",
        "folder": f"{path.stem}-runs",
        "language": language,
        "path": path,
    }
    given = {k: str(v).lower() if k in ("language", "keep") else v for k, v in keys.items()}
    try:
        return Case.model_validate(defaults | given | {"command": _steps(keys.get("command"))})
    except ValidationError as errors:
        key = str(errors.errors()[0]["loc"][0])  # the key of the first error
    if key not in keys and key != "language":
        raise InputError(f"the key {key} is missing; it must stand above the first [table]")
    found = f", not {keys[key]!r:.80}" if key in keys else ""
    raise InputError(f"{key} must be {Keys.model_fields[key].description}{found}")


def _completed(case: Case, extra: Sequence[str]) -> Case:
    """Returns the case with its paths resolved, and its files and commands checked."""
    for name, ends in case.variables.items():
        # In TOML, every key below [variables] belongs to that table. A true variable has a range.
        if name in KEYS and not (isinstance(ends, list) and set(map(type, ends)) <= {int, float}):
            raise InputError(f"the key {name} fell under [variables]: move it above that line")
    home = case.path.resolve().parent
    outputs = names("outputs", case.outputs, MAX_OUTPUTS)
    with if_damaged("template or folder: {}"):
        case.template = (home / case.template).resolve()
        case.folder = (home / case.folder).resolve()
    if not case.template.is_dir():
        raise InputError(f"template: there is no folder {case.template}")
    if case.folder.is_relative_to(case.template) or case.template.is_relative_to(case.folder):
        raise InputError("folder and template must lie apart, neither inside the other")
    files = [PurePath(name) for name in (case.file, case.result, case.bias_file) if name]
    if len(set(files)) < len(files):
        raise InputError("file, result and bias_file must be different files")
    case.search = case.model_dump(include={"guesses", "constraints", "operators", "max_size"}) | {
        "variables": tuple(case.variables),
        "outputs": outputs,
        "ranges": case.variables,
        "points": case.points and _points(home / case.points, case.variables),
        "template": case.formula_template,
        "settings": _settings(case.settings) if isinstance(case.settings, dict) else case.settings,
    }
    case.form = _form(case.template / case.file, case.language, outputs)
    # The solver runs in another folder, so a file that the user names here needs its full path.
    case.inputs = [str(Path(word).resolve()) if os.path.lexists(word) else word for word in extra]
    case.command = [_checked_command(step, home) for step in case.command]
    case.command[-1] += case.inputs
    case.exported = dict(map(_name_and_value, case.environment))
    return case


def _name_and_value(entry: str) -> tuple[str, str]:
    """Returns the name and value of NAME=value. A bare name has the value that it has here."""
    name, equals, value = entry.partition("=")
    if not equals and name not in os.environ:
        raise InputError(f"environment: {name} is not set; set it, or write {name}=VALUE")
    return name, value if equals else os.environ[name]


def _refuse_unknown(keys: dict[str, Any], known: Sequence[str], prefix: str) -> None:
    """Raises an error with a hint for the first key that is not known."""
    for key in keys:
        if key not in known:
            close = get_close_matches(key.lower(), known, 1)
            hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}"
            if prefix and key in KEYS:
                hint = "move it above the first [table]"
            raise InputError(f"unknown key {prefix}{key}: {hint}")


def _settings(changes: dict[str, Any]) -> Settings:
    """Returns the settings that a table changes, starting from its preset."""
    _refuse_unknown(changes, ["preset", *vars(Settings())], "settings.")
    with about("settings"):
        return replace(resolve_settings(changes.pop("preset", None)), **changes)


def _points(path: Path, variables: Iterable[str]) -> dict[str, Any]:
    """Returns the variables' columns in a table's file."""
    from dimorph.io.selection import find_column  # most cases need none of its libraries
    from dimorph.io.table import read_table

    table = read_table(path)
    return {name: table.numbers(find_column(table, name, "points")) for name in variables}


def _form(path: Path, language: str, outputs: Sequence[str]) -> bytes | None:
    """Returns the template's own `file` if it has marks to fill, such as {{formulas}}, or None.

    One with no marks may be a stand-in, which lets the template build on its own.
    """
    with about("outputs"):  # a trial export shows whether the language allows their names
        sources.definitions(dict.fromkeys(outputs, Formula.parse("1")), language)
    if path.is_dir():
        raise InputError(f"file: {path} is a folder")
    form = path.read_bytes() if path.is_file() else b""
    found = sources.marks(form)
    named = found & set(outputs)  # the outputs that have a mark of their own
    if named and language != "text":
        raise InputError(
            f"file: {path.name} holds {{{{{min(named)}}}}}, but in {language} each output is a "
            "function: put {{formulas}} where their definitions go, and call them"
        )
    if sources.ALL in found or named == set(outputs):
        return form
    if named or (found and language == "text"):
        raise InputError(f"file: {path.name} has no mark {{{{{min(set(outputs) - named)}}}}}")
    return None


def _steps(given: Any) -> list[Any]:
    """Returns a list of commands, where a line of text or one list of words may stand for it."""
    if isinstance(given, str):
        words = shlex.shlex(given, posix=True)
        words.whitespace_split = True
        words.commenters = words.escape = ""  # a path may hold a #, and on Windows a backslash
        with if_damaged("command: a quotation mark is never closed"):
            given = list(words)
    return given if isinstance(given, list) and given and isinstance(given[0], list) else [given]


def _checked_command(step: list[str], home: Path) -> list[str]:
    """Returns a command with the case's folder filled in, if it can run without a shell."""
    if found := _SHELL_WORDS.intersection(step):
        raise InputError(
            f"command: no shell runs it, so {min(found)} has no meaning; list several commands "
            'as [["make"], ["./solver"]], or call a script'
        )
    step = [word.replace("{case}", str(home)) for word in step]
    program = step[0]
    if "/" not in program and os.sep not in program and not shutil.which(program):
        raise InputError(
            f"command: there is no program {program!r} on the PATH; for one in the template "
            f"write ./{program.split(' ')[0]}, and give each word its own quotes"
        )
    return step
