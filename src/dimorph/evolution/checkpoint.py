"""A search's state as plain JSON values, and back. Only the engine that wrote it reads it."""

from __future__ import annotations

import base64
import json
import math
import warnings
import zlib
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer

from dimorph.errors import InputError
from dimorph.evolution.archipelago import Archipelago
from dimorph.evolution.island import Island
from dimorph.evolution.minibatch import Configuration, most_rows
from dimorph.formula.formula import Formula
from dimorph.formula.grouped import GroupedFormula
from dimorph.formula.serialization import Tree, written
from dimorph.formula.tree import Node
from dimorph.inference.importance_sampling import WorstRows
from dimorph.kernels import jit
from dimorph.kernels import symbols as s
from dimorph.model.model import Model, Training

_COUNTERS = (
    "seed",
    "epochs",
    "evaluations",
    "restarts",
    "searched_locally",
    "focused",
    "exact_since",
)
_BUDGETS = ("seed", "max_evaluations", "time_limit", "guesses")  # these may change between runs


class _SavedIsland(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")
    configuration: Annotated[Configuration, PlainSerializer(written)]
    quota: Annotated[int, Field(gt=0, lt=10**6)]
    age: int
    improved: int
    cost: float
    population: str


class _SavedArchipelago(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")
    counters: list[int | None]
    granted: int  # the budgets of evaluations so far, which whole epochs seldom use up
    archive: list[Tree]
    worst: WorstRows
    islands: list[_SavedIsland]


@cache
def engine_version() -> str:
    """Any change to the code may change a search's course, and so counts as another engine."""
    return jit.source_hash(jit.PACKAGE)


def _arrays(island: Island) -> Iterator[np.ndarray]:
    """Views of all that an epoch changes. Mere scratch is left out."""
    population, genes = island.population, int(island.rules["genes"][0])
    used = {"symbols": genes * int(island.rules["length"][0])}
    used["constants"] = used["symbols"]
    for records in (population.chromosomes, population.champions):
        for name in records.dtype.names or ():
            field = records[name]
            yield field[:, : used.get(name, genes)] if field.ndim > 1 else field
    yield from (*population.ranking[:5], population.seen, population.rng, population.generation)


def _pack_island(island: Island) -> _SavedIsland:
    raw = b"".join(array.tobytes() for array in _arrays(island))
    population = base64.b64encode(zlib.compress(raw, 1)).decode()
    return _SavedIsland.model_construct(None, **vars(island) | {"population": population})


def _unpack_island(search: Archipelago, saved: _SavedIsland) -> Island:
    if (
        not len(saved.configuration.worst)
        <= saved.configuration.rows
        <= most_rows(search.settings.sections)
    ):
        raise ValueError
    island = search.build(saved.configuration, saved.quota)
    arrays, packed = list(_arrays(island)), base64.b64decode(saved.population)
    raw, at = zlib.decompressobj().decompress(packed, sum(a.nbytes for a in arrays)), 0
    for array in arrays:
        array[...] = np.frombuffer(raw, array.dtype, array.size, at).reshape(array.shape)
        at += array.nbytes
    _check_population(island)
    return replace(island, age=saved.age, improved=saved.improved, cost=saved.cost)


def _check_population(island: Island) -> None:
    """The kernels check no index, so nothing that they index by may be out of range."""
    rules, population, ranking = island.rules[0], island.population, island.population.ranking
    genes, length, living = rules["genes"], rules["length"], ranking.order[: rules["population"]]
    valid = np.array_equal(np.sort(ranking.order), np.arange(len(ranking.order)))
    valid = valid and bool(np.isin(ranking.genders[living], range(rules["genders"])).all())
    started = population.generation[0] >= 0
    used = np.r_[
        population.chromosomes[living][started | (population.chromosomes["active"][living] != 0)],
        population.champions[population.champions["error"] != math.inf],
    ]
    symbols = used["symbols"][:, : genes * length].reshape(-1, genes, length)
    for values, least, end in [
        (symbols, 0, s.VARIABLE + rules["variables"]),
        (symbols[:, :, rules["head"] :], s.CONSTANT, math.inf),
        (used["sizes"][:, :genes], 0, length + 1),
        (used["size"], 0, math.inf),
        (used["active"], 0, 1 << genes),
    ]:
        valid = valid and ((least <= values) & (values < end)).all()
    if not valid:
        raise ValueError


def _checksum(saved: Any) -> int:
    return zlib.crc32(json.dumps(saved, sort_keys=True).encode())


def save(search: Archipelago, granted: float) -> dict[str, Any]:
    saved = _SavedArchipelago.model_construct(
        counters=[getattr(search, name) for name in _COUNTERS],
        granted=int(granted),
        archive=[fit.tree for fit in search.archive.members if 0 not in search.archive.fits],
        worst=search.fitter.worst,
        islands=[] if search.settled else list(map(_pack_island, search.islands)),
    )
    plain = json.loads(saved.model_dump_json())
    state = {"engine": engine_version(), "data": search.data.fingerprint}
    return state | {"search": plain, "checksum": _checksum(plain)}


def restore(search: Archipelago, model: Model, options: dict[str, Any]) -> int:
    """Puts a model's state into a new search, and gives the evaluations granted so far.

    Where the search cannot go on exactly, it starts from the model's front.
    """
    try:
        return _restore(search, model, model.state or {}, options)
    except _OtherData:
        raise InputError(
            "the saved search ran on other data: resuming needs the same rows and weights"
        ) from None
    except (LookupError, TypeError, ValueError, ArithmeticError, zlib.error) as error:
        raise InputError("the saved search is damaged, so it cannot be resumed") from error


def _plain(formula: Formula) -> Node:
    """That of any group will do, since a fit finds anew which constants differ."""
    if isinstance(formula, GroupedFormula):
        formula = formula.in_group(
            dict(zip(formula.groups.columns, formula.groups.labels[0], strict=True))
        )
    return formula.tree


class _OtherData(Exception):
    pass


def _same_ranges(then: Training, now: Training) -> bool:
    """Columns that were computed, as a closure's are, round differently on another processor."""
    shapes = (then.rows, len(then.ranges)) == (now.rows, len(now.ranges))
    slack = 1e-12 * np.abs(now.ranges).max(axis=-1, keepdims=True, initial=0)
    return shapes and bool((np.abs(np.subtract(then.ranges, now.ranges)) <= slack).all())


def _restore(search: Archipelago, model: Model, state: Any, options: dict[str, Any]) -> int:
    then, now = model.training, search.structure.training
    same_engine = state["engine"] == engine_version()
    same_setup = all(model.options.get(k) == v for k, v in options.items() if k not in _BUDGETS)
    exactly = same_engine and same_setup
    if state["data"] != search.data.fingerprint:  # which depends on the engine and the structure
        alike = np.isnan(then.spread) or np.isclose(then.spread, now.spread, 1e-12, 0)
        if exactly or not alike or not _same_ranges(then, now):
            raise _OtherData
    if not exactly:
        cause = "other settings" if same_engine else "another version of dimorph"
        warnings.warn(f"the saved search used {cause}: restarting from its front", stacklevel=2)
        search.evaluations = model.run.evaluations
        search.adopt(
            [search.structure.from_printed(_plain(entry.formula)) for entry in model.front]
        )
        return search.evaluations

    if state["checksum"] != _checksum(state["search"]):
        raise ValueError
    columns = max(len(search.data.box), len(search.structure.part.box))
    saved = _SavedArchipelago.model_validate(state["search"], context={"columns": columns})
    vars(search).update(zip(_COUNTERS, saved.counters, strict=True))
    search.focus(saved.worst, 0)
    if saved.archive:
        search.archive.fits, search.archive.rivals = {}, {}
    for tree in saved.archive:
        search.archive.offer(search.fitter.fit(tree, 0))
    search.islands = [_unpack_island(search, island) for island in saved.islands]
    return saved.granted
