"""The commands' side of a model with several targets."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from dimorph.errors import InputError
from dimorph.io.selection import Choice, find_columns
from dimorph.io.table import Table
from dimorph.model.model import Model
from dimorph.model.result import Result


def each_target(
    table: Table, choice: Choice, previous: Result | None
) -> list[tuple[Choice, Model | None]]:
    """With the model whose columns it must keep to. No target explains another."""
    given = (
        [choice.target]
        if choice.target
        else previous.names
        if previous and previous.names[1:]
        else ()
    )
    targets = tuple(column.name for column in find_columns(table, given, "--target"))
    if previous and (targets[1:] or previous.names[1:]) and targets != previous.names:
        known = ", ".join(map(repr, previous.names))
        raise table.error(f"cannot resume: the model explains {known}")
    if len(targets) < 2:
        model = previous.models[0] if previous else None
        return [(choice._replace(target=targets[0]) if targets else choice, model)]

    bars = find_columns(table, [choice.sigma], "--sigma") if choice.sigma else []
    sigmas = [column.name for column in bars]
    if len(sigmas) not in (0, 1, len(targets)):
        raise InputError("--sigma takes one column for all targets, or one for each")
    models: list[Any] = [*previous.models] if previous else [None]
    unfinished = models[0] and len(models) < len(targets)
    if unfinished and "sigma" in models[0].training.source and not sigmas:
        raise InputError("give --sigma again: the search ended before it came to every target")
    for name in targets[len(models) :]:
        first = models[0]
        models.append(first and replace(first, training=replace(first.training, target=name)))
    pairs = []
    for k, (target, model) in enumerate(zip(targets, models, strict=True)):
        sigma = sigmas[k % len(sigmas)] if sigmas else None
        others = [name for name in (*targets, *sigmas) if name not in (target, sigma)]
        repeats = model and not (choice.columns or choice.ignore)  # then the model says which
        ignore = () if repeats else (*choice.ignore, *others)
        pairs.append((choice._replace(target=target, sigma=sigma, ignore=ignore), model))
    return pairs
