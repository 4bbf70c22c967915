"""A case file: what to evolve, and how to run the solver. Each mistake is named with its key."""

import hashlib
import os
import shlex
import shutil
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError

from dimorph.blackbox.definition import MAX_OUTPUTS, names
from dimorph.blackbox.external import sources
from dimorph.blackbox.external.job import SolverJob
from dimorph.errors import InputError
from dimorph.formula.formula import Formula
from dimorph.io.files import about, if_damaged, read_content
from dimorph.settings import Settings, resolve_settings

MAX_BYTES = 10**6
MAX_BATCH = 10_000
_CODE = {*sources.SUFFIXES, ".f", ".sh", ".m", ".jl"} - {".txt"}
_SHELL_WORDS = {"&&", "||", "|", ">", ">>", "<", "2>&1", "&"}


def _must_be(wanted: str, **limits: Any) -> Any:
    return Field(description=wanted, **limits)


def _whole(value: Any) -> Any:
    """So that 1e4 will do."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _inside(name: str) -> str:
    if (path := PurePath(name)).anchor or ".." in path.parts or not path.parts:
        raise ValueError
    return name


_Text = Annotated[str, Field(pattern=r"^[^\x00]+$")]
_Name = Annotated[_Text, AfterValidator(_inside)]
_Variable = Annotated[str, Field(pattern=r"^[^\x00=]+(=[^\x00]*)?$")]
_Words = Annotated[list[Annotated[str, Field(pattern=r"^[^\x00]*$")]], Field(min_length=1)]
_Path = Annotated[Path, _must_be("text in quotes", strict=False)]
_Whole = Annotated[int, BeforeValidator(_whole)]
_Count = Annotated[_Whole, _must_be("a whole number of at least 1", ge=1)]
_Batch = Annotated[_Count | None, _must_be(f"a whole number from 1 to {MAX_BATCH}", le=MAX_BATCH)]
_FILE = _must_be("the name of a file inside the template")
_VARIABLES = 'a list of variables, such as ["LICENCE_SERVER", "OMP_NUM_THREADS=4"]'
_COMMAND = 'a list of words in quotes, such as ["./solver", "in.dat"], or a list of such lists'


class Keys(BaseModel, strict=True):
    """`Search` checks those that may be anything."""

    variables: Annotated[dict[str, Any], _must_be("a table of ranges: [variables] y = [0, 1]")]
    outputs: Any = "formula"
    template: _Path
    file: Annotated[_Name, _FILE]
    language: Annotated[sources.Language, _must_be("one of fortran, c, python, text")]
    command: Annotated[Annotated[list[_Words], Field(min_length=1)], _must_be(_COMMAND)]
    result: Annotated[_Name | None, _FILE] = None
    bias_file: Annotated[_Name | None, _FILE] = None
    time_limit: Annotated[float, _must_be("a positive number of seconds", gt=0)] = 3600
    environment: Annotated[list[_Variable], _must_be(_VARIABLES)] = []
    runs: _Count = 1000
    jobs: _Batch = None
    batch: _Batch = None
    seed: Annotated[_Whole | None, _must_be("a whole number of at least 0", ge=0, lt=2**63)] = None
    folder: _Path
    keep: Annotated[Literal["best", "all"], _must_be("one of best, all")] = "best"
    give_up_after: _Count = 20
    points: Annotated[_Text | None, _must_be("the name of a table")] = None
    guesses: Any = None
    constraints: Any = None
    formula_template: Any = None
    operators: Annotated[str | list[Any] | None, _must_be('a list, such as ["+", "exp"]')] = None
    max_size: Any = None
    settings: Annotated[str | dict[str, Any] | None, _must_be('"gep", "ggep" or a table')] = None


KEYS = tuple(Keys.model_fields)


class Case(Keys):
    path: Path
    inputs: list[str]  # the arguments that the command line added
    search: dict[str, Any] = {}  # the arguments of `Search`, but for the seed
    exported: dict[str, str] = {}  # the value of each variable in `environment`
    form: bytes | None = None  # the template's own `file`, if it has marks to fill

    def job(self, formulas: Mapping[str, Formula], folder: Path) -> SolverJob:
        source = sources.fill(self.form, formulas, self.language)
        how = self.command, self.time_limit, self.result, self.exported, self.bias_file
        return SolverJob(self.template, folder, self.file, source, *how)

    def fingerprint(self) -> str:
        """Of what decides a formula's cost, wherever the case has been moved to."""
        digest = hashlib.sha256(
            repr((self.search["variables"], self.search["outputs"], self.result)).encode()
        )
        for folder, folders, files in os.walk(self.template, followlinks=True):
            folders[:] = sorted(name for name in folders if not _is_incidental(name))
            for path in (Path(folder, name) for name in sorted(files) if not _is_incidental(name)):
                digest.update(os.fsencode(path.relative_to(self.template).as_posix()))
                digest.update(_content(path))
        home = str(self.path.resolve().parent)
        for command in self.command:
            for k, word in enumerate(command):
                # Any other file that a command names may be one that it writes, such as a log.
                read = k == 0 or word in self.inputs or PurePath(word).suffix.lower() in _CODE
                if read and PurePath(word).is_absolute() and Path(word).is_file():
                    digest.update(_content(Path(word)))
                else:
                    digest.update(os.fsencode(word.replace(home, "{case}")) + b"\0")
        return digest.hexdigest()[:16]


def _is_incidental(name: str) -> bool:
    return name.startswith(".") or name.endswith("~") or name == "__pycache__"


def _content(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"template: cannot copy {path}, which is not an ordinary file")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def read_case(path: Path, extra: Sequence[str] = (), **overrides: Any) -> Case:
    """`extra` goes to the end of the last command. Overrides that are not None replace keys."""
    content = read_content(path, MAX_BYTES)[:]
    with about(path):
        with if_damaged("it is not valid TOML in UTF-8: {}"):
            keys = tomllib.loads(content.decode("utf-8-sig"))
        keys |= {key: value for key, value in overrides.items() if value is not None}
        return _completed(_validated(path, keys), extra)


def _validated(path: Path, keys: dict[str, Any]) -> Case:
    _refuse_unknown(keys, KEYS, "")
    usual = {"template": "template", "folder": f"{path.stem}-runs", "path": path, "inputs": []}
    usual["language"] = sources.SUFFIXES.get(PurePath(str(keys.get("file"))).suffix.lower())
    given = {k: str(v).lower() if k in ("language", "keep") else v for k, v in keys.items()}
    try:
        return Case.model_validate(usual | given | {"command": _steps(keys.get("command"))})
    except ValidationError as errors:
        key = str(errors.errors()[0]["loc"][0])
    if key not in keys and key != "language":
        raise InputError(f"the key {key} is missing; it must stand above the first [table]")
    found = f", not {keys[key]!r:.80}" if key in keys else ""
    raise InputError(f"{key} must be {Keys.model_fields[key].description}{found}")


def _completed(case: Case, extra: Sequence[str]) -> Case:
    """With its paths resolved, and its files and commands checked."""
    for name, ends in case.variables.items():
        if name in KEYS and not (isinstance(ends, list) and set(map(type, ends)) <= {int, float}):
            raise InputError(f"the key {name} fell under [variables]: move it above that line")
    home, outputs = case.path.resolve().parent, names("outputs", case.outputs, MAX_OUTPUTS)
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
    case.command = [_checked(step, home) for step in case.command]
    case.command[-1] += case.inputs
    case.exported = dict(map(_variable, case.environment))
    return case


def _variable(entry: str) -> tuple[str, str]:
    """NAME=value, or a bare name, which has the value that it has here."""
    name, equals, value = entry.partition("=")
    if not equals and name not in os.environ:
        raise InputError(f"environment: {name} is not set; set it, or write {name}=VALUE")
    return name, value if equals else os.environ[name]


def _refuse_unknown(keys: dict[str, Any], known: Sequence[str], prefix: str) -> None:
    for key in keys:
        if key not in known:
            close = get_close_matches(key.lower(), known, 1)
            hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}"
            if prefix and key in KEYS:
                hint = "move it above the first [table]"
            raise InputError(f"unknown key {prefix}{key}: {hint}")


def _settings(changes: dict[str, Any]) -> Settings:
    _refuse_unknown(changes, ["preset", *vars(Settings())], "settings.")
    with about("settings"):
        return replace(resolve_settings(changes.pop("preset", None)), **changes)


def _points(path: Path, variables: Iterable[str]) -> dict[str, Any]:
    from dimorph.io.selection import find_column  # most cases need none of its libraries
    from dimorph.io.table import read_table

    table = read_table(path)
    return {name: table.numbers(find_column(table, name, "points")) for name in variables}


def _form(path: Path, language: str, outputs: Sequence[str]) -> bytes | None:
    """A file with no marks may be a stand-in, which lets the template build on its own."""
    with about("outputs"):
        sources.definitions(dict.fromkeys(outputs, Formula.parse("1")), language)
    if path.is_dir():
        raise InputError(f"file: {path} is a folder")
    form = path.read_bytes() if path.is_file() else b""
    found = sources.marks(form)
    named = found & set(outputs)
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
    if isinstance(given, str):
        words = shlex.shlex(given, posix=True)
        words.whitespace_split, words.commenters, words.escape = True, "", ""  # for Windows paths
        with if_damaged("command: a quotation mark is never closed"):
            given = list(words)
    return given if isinstance(given, list) and given and isinstance(given[0], list) else [given]


def _checked(step: list[str], home: Path) -> list[str]:
    if found := _SHELL_WORDS.intersection(step):
        raise InputError(
            f"command: no shell runs it, so {min(found)} has no meaning; list several commands "
            'as [["make"], ["./solver"]], or call a script'
        )
    program, *_ = step = [word.replace("{case}", str(home)) for word in step]
    if "/" not in program and os.sep not in program and not shutil.which(program):
        raise InputError(
            f"command: there is no program {program!r} on the PATH; for one in the template "
            f"write ./{program.split(' ')[0]}, and give each word its own quotes"
        )
    return step
