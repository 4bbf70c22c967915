"""The result of any search: a model for each target, class or state."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from dimorph.errors import InputError, in_quotes
from dimorph.model.model import Model
from dimorph.model.system import Dynamics

MAX_OUTPUTS = 1000


@dataclass(frozen=True)
class Result:
    # Of the targets, of the rates, or of the classes whose log-odds the models give.
    names: Annotated[tuple[str, ...], Field(min_length=1, max_length=MAX_OUTPUTS)]
    models: tuple[Model, ...]  # in a checkpoint, only those whose search has begun
    options: dict[str, Any]  # as given for them all
    classes: tuple[str | bool | int | float, ...] = ()  # of two, only the second has a model
    system: Dynamics | None = None  # if the models are the rates of differential equations

    @classmethod
    def of(cls, model: Model) -> Result:
        """Wraps a single model."""
        return cls((model.training.target,), (model,), model.options)

    @property
    def kind(self) -> str:
        """One of table, basis, closure, classifier and dynamics."""
        return "dynamics" if self.system else "classifier" if self.classes else self.models[0].kind

    @property
    def evaluations(self) -> int:
        """The count of the formulas tried. The rates of a system share one search."""
        return sum(model.run.evaluations for model in self.models[: 1 if self.system else None])

    @property
    def is_single(self) -> bool:
        """Whether it is one model of one target, with no classes and no system."""
        return len(self.names) == 1 and not (self.classes or self.system)

    def by_name(self, name: str | None = None) -> dict[str, Model]:
        """Returns all models, or the one of this target or class."""
        if name is not None and name not in self.names:
            raise InputError(
                f"the model has no formula for {name!r}; it has {in_quotes(self.names)}"
            )
        models = dict(zip(self.names, self.models, strict=False))
        try:
            return {target: models[target] for target in self.names if name in (None, target)}
        except KeyError as absent:
            raise InputError(f"the search ended before it came to {absent}: resume it") from None
