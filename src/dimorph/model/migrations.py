"""Brings the JSON of a model file of an earlier format to the present one, in place."""

import math
from typing import Any

from dimorph.formula.formula import Formula
from dimorph.settings import migrated_settings

Json = dict[str, Any]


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


STEPS = (_from_format_1, _from_format_2)
