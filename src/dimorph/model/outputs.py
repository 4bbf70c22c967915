"""Several models of the same inputs, and their one file: one for each target, class or state."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, Field, FiniteFloat

from dimorph.errors import InputError
from dimorph.io.files import PathLike
from dimorph.io.overwriting import MODEL, write_output
from dimorph.model import model_file
from dimorph.model.model import Model
from dimorph.model.schema import SavedSystem
from dimorph.model.system import System
from dimorph.options import Options
from dimorph.validation import STRICT, Text

MAX_OUTPUTS = 1000


@dataclass(frozen=True)
class Outputs:
    names: tuple[str, ...]  # of the targets, or of the classes whose log-odds the models give
    models: tuple[Model, ...]  # in a checkpoint, only those whose search has begun
    options: dict[str, Any]  # as given for them all
    classes: tuple[Any, ...] = ()  # a classifier's. Of two, only the second has a model.
    system: System | None = None  # if the models are the rates of differential equations

    @property
    def kind(self) -> str:
        return "dynamics" if self.system else "classifier" if self.classes else "table"


def models_in(saved: Model | Outputs | None) -> tuple[Model, ...]:
    return saved.models if isinstance(saved, Outputs) else (saved,) if saved else ()


def by_name(saved: Model | Outputs, name: str | None = None) -> dict[str, Model]:
    """All models, or the one of this target or class."""
    names = saved.names if isinstance(saved, Outputs) else (saved.training.target,)
    if name is not None and name not in names:
        known = ", ".join(map(repr, names[:12]))
        raise InputError(f"the model has no formula for {name!r}; it has {known}")
    models = dict(zip(names, models_in(saved), strict=False))
    wanted = names if name is None else (name,)
    if absent := [own for own in wanted if own not in models]:
        raise InputError(f"the search ended before it came to {absent[0]!r}: resume it")
    return {own: models[own] for own in wanted}


class _SavedOutputs(BaseModel):
    model_config = STRICT
    names: Annotated[list[Text], Field(min_length=1, max_length=MAX_OUTPUTS)]
    classes: list[Text] | list[bool] | list[int] | list[FiniteFloat] = []
    system: SavedSystem | None = None
    options: dict[str, Any]
    models: Annotated[list[dict[str, Any]], Field(min_length=1)]


def save(saved: Model | Outputs, path: PathLike) -> None:
    write_output(
        path, model_file.dumps(saved) if isinstance(saved, Model) else _dumps(saved), MODEL
    )


def _dumps(outputs: Outputs) -> str:
    if not all(isinstance(own, str | int | float) for own in outputs.classes):
        raise InputError("only classes that are text or numbers can be saved")
    kind = "dynamics" if outputs.system else "classes" if outputs.classes else "outputs"
    head = {"format": model_file.FORMAT, "version": model_file.VERSION, "kind": kind}
    head |= {"names": outputs.names, "options": outputs.options}
    head |= {"classes": outputs.classes} if outputs.classes else {}
    head |= {"system": model_file.system_json(outputs.system)} if outputs.system else {}
    lines = "".join(f' "{key}": {json.dumps(value)},\n' for key, value in head.items())
    models = ",\n".join(model_file.dumps(model).rstrip() for model in outputs.models)
    return f'{{\n{lines} "models": [\n{models}\n ]\n}}\n'


def load_saved(path: PathLike) -> Model | Outputs:
    """Whatever a model file holds."""
    return model_file.load_with(_read, path)


def _read(document: dict[str, Any]) -> Model | Outputs:
    if document.get("kind") not in ("outputs", "classes", "dynamics"):
        return model_file.read_model(document)
    saved = _SavedOutputs.model_validate(document)
    names, classes, models = saved.names, saved.classes, saved.models
    wanted = max(len(names), 2) * (document["kind"] == "classes" or len(names) == 1)
    if document["kind"] == "dynamics":
        if saved.system is None:
            raise InputError("system is missing")
        wanted = 0
    if not (
        len(models) <= len(names) == len({*names}) and len({*classes}) == len(classes) == wanted
    ):
        raise InputError("its names, classes and models do not match")
    if "seed" not in saved.options:
        raise InputError("options.seed is missing")
    Options.from_json(saved.options | {"settings": None})
    read = tuple(map(model_file.read_model, models))
    inputs = {(model.kind, model.training.variables) for model in read}
    if inputs != {("table", read[0].training.variables)}:
        raise InputError("its models are not of one table")
    system = model_file.read_system(saved.system, names, read) if saved.system else None
    return Outputs(tuple(names), read, saved.options, tuple(classes), system)
