"""The model file: a result as versioned JSON. Opening it runs no code."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from dimorph.errors import InputError
from dimorph.formula.formula import Formula
from dimorph.formula.grouped import Groups
from dimorph.io.files import PathLike, about, display_name, if_damaged, read_content
from dimorph.io.overwriting import MODEL, write_output
from dimorph.model.model import Entry, Model, Training
from dimorph.model.result import Result
from dimorph.model.saved import Count, Scope, as_json
from dimorph.options import Options
from dimorph.settings import migrated_settings

T = TypeVar("T")
Json = dict[str, Any]

FORMAT = "dimorph model"
VERSION = 3
MAX_BYTES = 100_000_000
_SINGLE = ("table", "basis", "closure")
_SEVERAL = {"table": "outputs", "classifier": "classes", "dynamics": "dynamics"}  # as saved


def save(result: Result | Model, path: PathLike) -> None:
    """Writes the file in one step."""
    write_output(path, dumps(result), MODEL)


def load(path: PathLike) -> Result:
    """Reads a file of this format or an earlier one."""
    content = read_content(path, MAX_BYTES)[:]  # as bytes, also if the file is mapped
    with about(display_name(path)):
        return loads(content)


def dumps(result: Result | Model) -> str:
    """Returns the JSON of a single model as it is, and of several in a list."""
    result = Result.of(result) if isinstance(result, Model) else result
    if not all(isinstance(label, str | int | float) for label in result.classes):
        raise InputError("only classes that are text or numbers can be saved")
    models = [_model_json(model) for model in result.models]
    shared = {"kind": _SEVERAL.get(result.kind)} | as_json(replace(result, models=()), [])
    body = models[0] if result.is_single else shared | {"models": models}
    document = {"format": FORMAT, "version": VERSION} | body
    return "{\n" + ",\n".join(_line(*item) for item in document.items()) + "\n}\n"


def _model_json(model: Model) -> Json:
    """Lays a model out, with the facts of its training first and the long state last."""
    partitions: list[Groups] = []
    saved = as_json(replace(model, state=None), partitions)
    training = saved.pop("training")
    ranges = zip(training["variables"], training.pop("ranges"), strict=True)
    training["variables"] = [
        {"name": name, "min": low, "max": high} for name, (low, high) in ranges
    ]
    training["variance"] = as_json(model.training.spread * model.training.spread)
    training["partitions"] = [groups._asdict() for groups in partitions]
    rows = zip(model.front, saved["front"], strict=True)
    saved["front"] = [{"size": entry.size} | row for entry, row in rows]
    del saved["state"]  # so that it comes last
    return {"kind": model.kind} | training | saved | {"state": model.state}


def _line(key: str, value: Any) -> str:
    """Writes a line for a key, or one for each item of its list. The long state stays compact."""
    if isinstance(value, list) and value:
        return f' "{key}": [\n' + ",\n".join(f"  {json.dumps(item)}" for item in value) + "\n ]"
    return f' "{key}": {json.dumps(value)}'


def loads(content: bytes | str) -> Result:
    """Reads JSON of this format or an earlier one, and names the place of any damage."""
    with if_damaged("not a dimorph model, or a damaged one: {}"):
        document = json.loads(content)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError("not a dimorph model; `dimorph fit --out` writes one")
    version: Any = document.get("version")
    if type(version) is int and version > VERSION:
        raise InputError(
            f"a newer dimorph wrote this model (format {version}, and this one reads up to "
            f"{VERSION}); upgrade dimorph"
        )
    with about("the model is damaged"):
        _require(type(version) is int and version >= 1, "version")
        with if_damaged(f"it is not laid out as format {version} is ({{!r}})"):
            # Each step converts a format to the next one, in place.
            for step in [_from_format_1, _from_format_2][version - 1 :]:
                step(document)
        return _read_result(document)


@dataclass
class _Variable:
    name: str
    min: float
    max: float


@dataclass
class _SourceKeys:
    """Those keys of `Training.source` that any kind of model may have."""

    columns: list[str] | None = None
    weights: str | None = None
    sigma: str | None = None
    x_sigma: dict[str, str] | None = None
    censored: Count = 0
    inputs: tuple[str, ...] = ()
    times: dict[str, Literal["dates", "durations"]] | None = None


@dataclass
class _Header:
    """What must be known of a model before its formulas can be read."""

    variables: list[_Variable]
    source: _SourceKeys
    partitions: tuple[Groups, ...] = ()


def _read_result(document: Json) -> Result:
    """Checks the document, and that its models belong together."""
    if document.get("kind") in _SINGLE:
        return Result.of(_read_model(document))
    _require(document.get("kind") in _SEVERAL.values(), "kind")
    models = [*map(_read_model, _validated(list[Json], document.get("models")))]
    inputs = {(model.kind, model.training.variables) for model in models}
    _require(len(inputs) == 1 and models[0].kind == "table", "models")
    result = _validated(Result, document | {"models": models}, Scope(models[0].training.variables))
    names = result.names
    classes = result.classes
    _require(_SEVERAL[result.kind] == document["kind"], "kind")
    _require(len(models) <= len(names) == len({*names}), "names")
    # Classes are distinct. There are none, or one for each name, or two for a single name.
    _require(len({*classes}) == len(classes) in (0, max(len(names), 2)), "classes")
    _require(not result.system or result.system.describes(models), "system")
    _check_options(result.options)
    return result


def _read_model(document: Json) -> Model:
    """Checks each field, and that the fields agree with each other."""
    header = _validated(_Header, document)
    variables = [variable.name for variable in header.variables]
    ranges = [(variable.min, variable.max) for variable in header.variables]
    training = _validated(Training, document | {"variables": variables, "ranges": ranges})
    for columns, labels in header.partitions:
        # A partition has some of the group columns, and distinct groups with a label in each.
        _require(set() < {*columns} <= {*training.groups}, "partitions")
        _require({*map(len, labels)} == {len(columns)} and len({*labels}) == len(labels), "labels")
    # The elements' names are distinct, and none is a variable's.
    _require(len({*training.basis} - {*variables}) == len(training.basis), "basis")
    _require(len(training.units) in (0, len(variables) + 1), "units")

    scope = Scope(variables, training.basis, header.partitions)
    model = _validated(Model, document | {"training": training}, scope)
    _require(model.kind in _SINGLE and bool(training.basis) == (model.kind != "table"), "kind")
    _require(model.chosen < len(model.front), "chosen")
    for k, entry in enumerate(model.front):
        _require(entry.basis == training.basis and _is_whole(entry), f"front[{k}]")
    for k, rival in enumerate(model.rivals):
        _require({*map(len, rival.modes)} <= {len(rival.opened.constants)}, f"rivals[{k}].modes")
    _check_options(model.options)
    return model


def _is_whole(entry: Entry) -> bool:
    """Says whether an entry has a formula for each element, and its figures for each constant."""
    if len(entry.formulas) != max(len(entry.basis), 1):
        return False
    figures = entry.standard_errors, entry.units, entry.intervals, *entry.modes
    # Each list is empty or has a figure for each constant, and no mode is empty.
    if {*map(len, figures)} - {0, len(entry.formula.constants)} or not all(entry.modes):
        return False
    filling = entry.filling
    if not filling:
        return True
    named = sum(map(bool, filling.names))
    is_square = [*map(len, filling.correlations)] == [named] * named
    return is_square and len(filling.names) == len(entry.formula.form.constants)


def _check_options(options: Json) -> None:
    """Checks all but the settings, which must not lock the formulas away."""
    _require("seed" in options, "options.seed")
    Options.from_json(options | {"settings": None})


def _require(condition: bool, place: str) -> None:
    """Names the place as damaged unless the condition holds."""
    if not condition:
        raise InputError(f"{place} is not valid")


@cache
def _adapter(record: Any) -> TypeAdapter[Any]:
    """Returns the validator of a list of such records."""
    # A dataclass takes its configuration only from a type around it. Any limit on a text's length
    # also refuses half a surrogate pair.
    return TypeAdapter(list[record], config=ConfigDict(allow_inf_nan=False, str_min_length=0))


def _validated(record: Callable[..., T], saved: Any, scope: Scope | None = None) -> T:
    """Builds a record from JSON values, or names the place of the first fault."""
    try:
        return _adapter(record).validate_python([saved], context=scope)[0]
    except ValidationError as error:
        fault = error.errors()[0]
    # The place reads like front[2].loss. The first step is into the list around the record.
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault["loc"][1:])
    place = "".join(steps).removeprefix(".") or "it"
    if isinstance(cause := fault.get("ctx", {}).get("error"), InputError):
        raise InputError(f"{place}: {cause}")
    raise InputError(f"{place} is {'missing' if fault['type'] == 'missing' else 'not valid'}")


def _from_format_1(model: Json) -> None:
    """Converts format 1, which had mse as the default, and a closure's limit on constants apart."""
    options = model["options"]
    options["loss"] = options.get("loss") or "mse"
    if "settings" in options:
        options["settings"] = migrated_settings(options["settings"])
    if (count := options.pop("max_constants", None)) is not None:
        options["constraints"] = [f"formula constants <= {count}"]
    variance = model["variance"]
    model["spread"] = None if variance is None else math.sqrt(variance)


def _from_format_2(document: Json) -> None:
    """Converts format 2, which kept groups beside a formula, and a system's names loose."""
    for model in document.get("models", [document]):
        for entry in model["front"]:
            entry["basis"] = model.get("basis", [])
            entry["formulas"] = [_with_groups(text, entry) for text in entry["formulas"]]
            for part in (entry.get("filling") or {}).get("parts", {}).values():
                part["formula"] = _with_groups(part["formula"], entry)
        for rival in model.get("rivals", []):
            for key in ("formula", "opened"):
                rival[key] = _with_groups(rival[key], rival)
    if system := document.get("system"):
        variables = [variable["name"] for variable in document["models"][0]["variables"]]
        inputs = variables[len(system["states"]) :]
        system["names"] = system | {"rates": document["names"], "inputs": inputs}
        system["rivals"] = [rival | {"equations": rival["formulas"]} for rival in system["rivals"]]
        system["constants"] = _estimates(system["constants"], document)


def _estimates(named: Json, document: Json) -> list[Json]:
    """Lists a system's constants. Format 2 had only the named ones, and equal ones were one."""
    rows = {abs(value): (value, error, name, "") for name, (value, error) in named.items()}
    for rate, model in zip(document["names"], document["models"], strict=False):
        entry = model["front"][0]
        values = Formula.parse(entry["formulas"][0]).constants
        for value, error in zip(values, entry["standard_errors"], strict=True):
            if error != 0:
                rows.setdefault(abs(value), (value, error, "", rate))
    keys = "value", "standard_error", "name", "equation"
    return [dict(zip(keys, row, strict=True)) for row in rows.values()]


def _with_groups(text: str, row: Json) -> str | Json:
    """Joins a formula with the constants that differ by group, which stood beside it."""
    return {"form": text, **row["by_group"]} if row.get("by_group") else text
