"""The model file: versioned JSON, described in docs/model-file.md. Opening it runs no code."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pydantic import (
    ValidationError,
)

from dimorph.errors import InputError
from dimorph.formula.formula import Formula
from dimorph.formula.grouped import GroupedFormula, Groups
from dimorph.formula.tree import constants_in
from dimorph.io.files import PathLike, display_name, open_bytes
from dimorph.io.overwriting import MODEL, write_output
from dimorph.model import schema
from dimorph.model.model import Entry, Filling, Model, Rival, Run, Training
from dimorph.model.system import Names, System
from dimorph.options import Options
from dimorph.settings import migrated_settings

T = TypeVar("T")

FORMAT = "dimorph model"
VERSION = 2
MAX_BYTES = 100 * 10**6
MAX_FORMULA_TEXT = 1_000_000


def save_model(model: Model, path: PathLike) -> None:
    write_output(path, dumps(model), MODEL)


def load_model(path: PathLike) -> Model:
    return load_with(read_model, path)


def load_with(read: Callable[[dict[str, Any]], T], path: PathLike) -> T:
    with open_bytes(path, MAX_BYTES) as file:
        content = file.read()
    try:
        return _loaded(read, content)
    except InputError as error:
        raise InputError(f"{display_name(path)}: {error}") from None


def json_number(value: float | None) -> float | None:
    """JSON has no NaN and no infinity."""
    return float(value) if value is not None and math.isfinite(value) else None


def dumps(model: Model) -> str:
    training, run = model.training, model.run
    formulas = [e.formulas[0] for e in model.front] + [rival.formula for rival in model.rivals]
    partitions = [*dict.fromkeys(f.groups for f in formulas if isinstance(f, GroupedFormula))]
    variance = training.spread * training.spread
    document = {
        "format": FORMAT,
        "version": VERSION,
        "kind": model.kind,
        "target": training.target,
        "variables": [
            {"name": name, "min": low, "max": high}
            for name, (low, high) in zip(training.variables, training.ranges, strict=True)
        ],
        **({"basis": list(training.basis)} if training.basis else {}),
        **({"units": list(training.units)} if training.units else {}),
        **({"groups": list(training.groups)} if training.groups else {}),
        **({"partitions": [groups._asdict() for groups in partitions]} if partitions else {}),
        "named": training.named,
        "rows": training.rows,
        "variance": json_number(variance if variance or not training.spread else None),
        "spread": json_number(training.spread),
        "source": training.source,
        "front": [
            {
                "size": entry.size,
                "formulas": [str(formula.form) for formula in entry.formulas],
                **_by_group(entry.formulas[0], partitions),
                "loss": json_number(entry.loss),
                **({"squared_error": json_number(entry.mse)} if entry.mse != entry.loss else {}),
                "rms": json_number(entry.rms),
                "unseen_loss": json_number(entry.unseen_loss),
                "standard_errors": [json_number(error) for error in entry.standard_errors],
                "fitted": entry.fitted,
                **({"units": list(entry.units)} if any(entry.units) else {}),
                **({"filling": _filling(entry.filling)} if entry.filling else {}),
            }
            for entry in model.front
        ],
        "chosen": model.chosen,
        "rivals": [
            rival._asdict()
            | {
                "formula": str(rival.formula.form),
                "opened": str(rival.opened.form),
                **_by_group(rival.formula, partitions),
                "noise": vars(rival.noise),
                "rms": json_number(rival.rms),
            }
            for rival in model.rivals
        ],
        "options": model.options,
        "run": run._asdict()
        | {"history": [[*s[:2], json_number(s[2]), s[3]] for s in run.history]},
        "state": model.state,
    }
    return "{\n" + ",\n".join(_line(*item) for item in document.items()) + "\n}\n"


def _by_group(formula: Formula, partitions: list[Groups]) -> dict[str, Any]:
    if not isinstance(formula, GroupedFormula):
        return {}
    values = dict(zip(formula.names, formula.values, strict=True))
    return {"by_group": {"partition": partitions.index(formula.groups), "values": values}}


def _filling(filling: Filling) -> dict[str, Any]:
    return filling._asdict() | {"parts": parts_json(filling.parts)}


def parts_json(parts: dict[str, Formula]) -> dict[str, Any]:
    return {
        name: {"formula": str(part.form), "arguments": part.variables}
        for name, part in parts.items()
    }


def system_json(system: System) -> dict[str, Any]:
    return {
        "states": system.names.states,
        "time": system.names.time,
        "rivals": [{"probability": p, "formulas": [*map(str, own)]} for p, own in system.rivals],
        "parts": parts_json(system.parts),
        "constants": {name: [*map(json_number, own)] for name, own in system.constants.items()},
        "noise": [*map(vars, system.noise)],
        "drift": [*map(vars, system.drift)],
        "starts": system.starts,
    }


def read_system(saved: schema.SavedSystem, rates: Sequence[str], models: Sequence[Model]) -> System:
    variables, d = models[0].training.variables, len(saved.states)
    rows = [models, rates, saved.noise, saved.drift, *saved.starts]
    rows += [rival.formulas for rival in saved.rivals]
    _require({*map(len, rows)} == {d} and variables[:d] == (*saved.states,), "system")
    texts = [text for rival in saved.rivals for text in rival.formulas]
    texts += [part.formula for part in saved.parts.values()]
    _require(sum(map(len, texts)) <= MAX_FORMULA_TEXT, "system")
    rivals = [
        (rival.probability, tuple(Formula.parse(text, variables) for text in rival.formulas))
        for rival in saved.rivals
    ]
    _require(rivals[0][1] == tuple(model.entry().formula for model in models), "system.rivals")
    parts = {name: Formula.parse(own.formula, own.arguments) for name, own in saved.parts.items()}
    names = Names(variables[:d], (*rates,), variables[d:], saved.time)
    return System(names, rivals, parts, saved.constants, saved.noise, saved.drift, saved.starts)


def _line(key: str, value: Any) -> str:
    """One line for each key, variable and formula: readable, and the long state stays compact."""
    if isinstance(value, list):
        return f' "{key}": [\n' + ",\n".join(f"  {json.dumps(item)}" for item in value) + "\n ]"
    return f' "{key}": {json.dumps(value)}'


def loads(content: bytes | str) -> Model:
    return _loaded(read_model, content)


def read_model(document: dict[str, Any]) -> Model:
    return _model(schema.Document.model_validate(document))


def _loaded(read: Callable[[dict[str, Any]], T], content: bytes | str) -> T:
    try:
        document = json.loads(content)
    except RecursionError:
        raise InputError("not a dimorph model: its JSON is nested too deeply") from None
    except ValueError as error:
        raise InputError(f"not a dimorph model, or a damaged one: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError("not a dimorph model; `dimorph fit --out` writes one")
    version = document.get("version")
    if type(version) is int and version > VERSION:
        raise InputError(
            f"a newer dimorph wrote this model (format {version}, and this one reads up to "
            f"{VERSION}); upgrade dimorph"
        )
    try:
        return read(document)
    except ValidationError as error:
        fault = error.errors()[0]
        place = "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in fault["loc"])
        cause = f"{place[1:]} is {'missing' if fault['type'] == 'missing' else 'not valid'}"
        raise InputError(f"the model is damaged: {cause}") from None
    except InputError as error:
        raise InputError(f"the model is damaged: {error}") from None


def _require(condition: bool, place: str) -> None:
    if not condition:
        raise InputError(f"{place} is not valid")


def _model(saved: schema.Document) -> Model:
    names, basis = tuple(variable.name for variable in saved.variables), tuple(saved.basis)
    _require(len({*basis} - {*names}) == len(basis) >= (saved.kind != "table"), "basis")
    _require(len(saved.units) in (0, len(names) + 1), "units")
    _require(saved.chosen < len(saved.front), "chosen")
    # Each formula checks the variables' names, so their count is part of its cost.
    texts = [text for row in saved.front for text in row.formulas]
    texts += [text for rival in saved.rivals for text in (rival.formula, rival.opened)]
    parts = [part for row in saved.front if row.filling for part in row.filling.parts.values()]
    texts += [part.formula for part in parts]
    if sum(len(text) + len(names) // 20 for text in texts) > MAX_FORMULA_TEXT:
        raise InputError(f"its formulas pass the limit of {MAX_FORMULA_TEXT:,} characters")
    ranges = tuple((variable.min, variable.max) for variable in saved.variables)
    spread = math.nan if saved.variance is None else math.sqrt(saved.variance)
    spread = spread if saved.spread is None else saved.spread
    facts = saved.rows, spread, saved.source.model_dump(exclude_unset=True)
    training = Training(saved.target, names, saved.named, ranges, *facts, basis, (*saved.units,))
    training = training._replace(groups=tuple(saved.groups))
    groups = [Groups((*p.columns,), tuple(map(tuple, p.labels))) for p in saved.partitions]
    for columns, labels in groups:
        valid = {*columns} <= {*saved.groups} and {*map(len, labels)} == {len(columns)}
        _require(valid and len({*labels}) == len(labels), "partitions")
    front = tuple(_entry(row, training, groups, f"front[{k}]") for k, row in enumerate(saved.front))
    options = _migrated(saved.options)
    _require("seed" in options, "options.seed")
    Options.from_json(options | {"settings": None})
    run = Run(**dict(saved.run))._replace(history=tuple(saved.run.history))
    rivals = tuple(_rival(rival, names + basis, groups) for rival in saved.rivals)
    return Model(training, front, saved.chosen, options, run, saved.state, saved.kind, rivals)


def _migrated(options: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had mse as the default, a peeled link, and a closure's limit on constants apart."""
    options = options | {"loss": options.get("loss") or "mse"}
    if "settings" in options:
        options["settings"] = migrated_settings(options["settings"])
    if (count := options.get("max_constants")) is None:
        return options
    return options | {"max_constants": None, "constraints": [f"formula constants <= {count}"]}


def _formula(
    text: str,
    columns: Sequence[str],
    by_group: schema.SavedByGroup | None,
    partitions: list[Groups],
) -> Formula:
    if by_group is None:
        return Formula.parse(text, columns)
    _require(by_group.partition < len(partitions), "a formula's partition")
    form, groups = Formula.parse(text, [*columns, *by_group.values]), partitions[by_group.partition]
    return GroupedFormula.of(form, groups, by_group.values)


def _rival(saved: schema.SavedRival, columns: tuple[str, ...], partitions: list[Groups]) -> Rival:
    formula, opened = (
        _formula(text, columns, saved.by_group, partitions)
        for text in (saved.formula, saved.opened)
    )
    _require({*map(len, saved.modes)} <= {len(opened.constants)}, "a rival's modes")
    fields = {name: value for name, value in saved if name != "by_group"}
    return Rival(**fields)._replace(formula=formula, opened=opened)


def _entry(
    row: schema.SavedEntry, training: Training, partitions: list[Groups], place: str
) -> Entry:
    _require(len(row.formulas) == max(1, len(training.basis)), place)
    _require(not (training.basis and (row.by_group or row.filling)), place)
    filling = None
    try:
        formulas = tuple(
            _formula(text, training.variables, row.by_group, partitions) for text in row.formulas
        )
        if saved := row.filling:
            parts = {name: _part(part, formulas[0]) for name, part in saved.parts.items()}
            filling = Filling((*saved.names,), parts, saved.correlations, saved.confounded)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    errors, units, basis = tuple(row.standard_errors), tuple(row.units), training.basis
    entry = Entry(
        formulas, row.loss, errors, row.unseen_loss, basis, row.squared_error, units, filling
    )._replace(root_error=row.rms, fitted=row.fitted)
    counts = {len(errors), len(units)} - {0, len(entry.formula.constants)}
    _require(row.size == entry.size and not counts, place)
    if filling:
        named = sum(map(bool, filling.names))
        square = [*map(len, filling.correlations)] == [named] * named
        _require(square and len(filling.names) == len(constants_in(entry.tree)), place)
    return entry


def _part(saved: schema.SavedPart, whole: Formula) -> Formula:
    """It may hold those constants of the whole that differ by group."""
    names = whole.form.variables[len(whole.variables) :]
    form = Formula.parse(saved.formula, [*saved.arguments, *names])
    return whole.sharing(form) if isinstance(whole, GroupedFormula) else form
