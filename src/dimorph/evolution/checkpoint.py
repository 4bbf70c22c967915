"""A search's state as plain JSON values, and back. Only the engine that wrote it reads it."""

import base64
import json
import math
import warnings
import zlib
from functools import cache
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field, TypeAdapter

from dimorph.errors import InputError
from dimorph.evolution.archipelago import LONGEST_EPOCH, Archipelago
from dimorph.evolution.island import Island, PackedIsland
from dimorph.evolution.jobs import Focus, Job, Snapshot
from dimorph.evolution.minibatch import most_rows
from dimorph.formula.formula import Formula
from dimorph.formula.serialization import Tree, written
from dimorph.formula.tree import Node
from dimorph.inference.evidence import Fit
from dimorph.inference.proposals.schedule import PROPOSALS
from dimorph.io.files import if_damaged
from dimorph.kernels import jit
from dimorph.kernels import symbols as s
from dimorph.model.model import Model, Training

_COUNTERS = ("issued", "evaluations", "islands", "searched_locally", "focused", "exact_since")
_BUDGETS = ("seed", "max_evaluations", "time_limit", "guesses")  # these may change between runs
ROUNDING = 1e-12  # of a column's size
MOST_BYTES = 2**30  # of a population


class _SavedJob(NamedTuple):
    number: int
    snapshot: int  # its place among those saved
    credit: int
    quota: Annotated[int, Field(ge=0, le=LONGEST_EPOCH)]
    island: PackedIsland | None  # its population is compressed, in base 64
    proposal: tuple[Annotated[int, Field(ge=0, lt=len(PROPOSALS))], int] | None


class _SavedSearch(NamedTuple):
    seed: int
    granted: int  # the budgets of evaluations so far, which whole epochs seldom use up
    counters: tuple[int | None, ...]
    # Each has its focus, its front and its rivals. The first is the archive.
    snapshots: tuple[tuple[Focus, tuple[Tree, ...], tuple[Tree, ...]], ...]
    queue: tuple[_SavedJob, ...]


@cache
def engine_version() -> str:
    """Hashes the package's source, since any change to it may change a search's course."""
    return jit.source_hash(jit.PACKAGE)


def _check_population(island: Island) -> None:
    """Raises ValueError if the population holds an index out of range, as kernels check none."""
    rules, population = island.rules[0], island.population
    genes, length, ranking = rules["genes"], rules["length"], population.ranking
    living = ranking.order[: rules["population"]]
    chromosomes, champions = population.chromosomes[living], population.champions
    if population.generation[0] < 0:  # it holds an immigrant at most
        chromosomes = chromosomes[chromosomes["active"] != 0]
    used = np.r_[chromosomes, champions[champions["error"] != math.inf]]
    symbols = used["symbols"][:, : genes * length].reshape(-1, genes, length)  # by gene
    # Each row is (values, low, end), and asks for low <= values < end. The third keeps operators
    # out of the genes' tails, and the last allows one bit for each gene.
    ranges = [
        (ranking.genders[living], 0, rules["genders"]),
        (symbols, 0, s.VARIABLE + rules["variables"]),
        (symbols[:, :, rules["head"] :], s.CONSTANT, math.inf),
        (used["sizes"][:, :genes], 0, length + 1),
        (used["size"], 0, math.inf),
        (used["active"], 0, 1 << genes),
    ]
    is_permutation = sorted(ranking.order) == [*range(len(ranking.order))]
    if not (is_permutation and all(((low <= x) & (x < end)).all() for x, low, end in ranges)):
        raise ValueError


def _checksum(saved: Any) -> int:
    return zlib.crc32(json.dumps(saved, sort_keys=True).encode())


def save(search: Archipelago, granted: float) -> dict[str, Any]:
    """Returns the state of a search as JSON values. `granted` is its budget so far."""
    queue = () if search.has_shrunk else search.queue
    now = Snapshot(search.focus, search.archive.fits, search.archive.rivals)
    snapshots = [*dict.fromkeys([now, *(job.snapshot for job in queue)])]

    def trees(fits: dict[Any, Fit]) -> tuple[Node, ...]:
        return tuple(fit.tree for key, fit in fits.items() if key)  # without any stand-in

    def saved(job: Job) -> tuple[Any, ...]:
        if island := job.island and job.island.packed():
            text: Any = base64.b64encode(zlib.compress(island.population, 1)).decode()
            job = job._replace(island=island._replace(population=text))
        # These are the fields of a `_SavedJob`.
        return job.number, snapshots.index(job.snapshot), *job[2:]

    contents = tuple((one.focus, trees(one.fits), trees(one.rivals)) for one in snapshots)
    counters = tuple(getattr(search, name) for name in _COUNTERS)
    parts = search.worker.seed, int(granted), counters, contents, (*map(saved, queue),)
    plain = json.loads(json.dumps(written(parts)))  # tuples become lists, as they will in a file
    state = {"engine": engine_version(), "data": search.data.fingerprint}
    return state | {"search": plain, "checksum": _checksum(plain)}


def restore(search: Archipelago, model: Model, options: dict[str, Any]) -> int:
    """Puts a model's state into a new search, and gives the evaluations granted so far.

    Where the search cannot go on exactly, it starts from the model's front.
    """
    state: Any = model.state
    with if_damaged("the saved search is damaged, so it cannot be resumed"):
        same_engine = state["engine"] == engine_version()
        same_setup = all(model.options.get(k) == v for k, v in options.items() if k not in _BUDGETS)
        # The fingerprint depends on the engine and the structure too.
        same_data = state["data"] == search.data.fingerprint
        is_exact = same_engine and same_setup
        if not same_data and (is_exact or not _alike(model.training, search.structure.training)):
            raise InputError(
                "the saved search ran on other data: resuming needs the same rows and weights"
            )
        if is_exact:
            return _put_back(search, state)
    cause = "other settings" if same_engine else "another version of dimorph"
    warnings.warn(f"the saved search used {cause}: restarting from its front", stacklevel=2)
    search.evaluations = model.run.evaluations
    search.adopt([search.structure.from_printed(_plain(entry.formula)) for entry in model.front])
    return search.evaluations


def _plain(formula: Formula) -> Node:
    """Returns the formula's tree in its first group.

    Any group will do, since a fit finds anew which constants differ.
    """
    columns, labels = formula.groups
    return formula.in_group(dict(zip(columns, labels[0], strict=True))).tree


def _alike(then: Training, now: Training) -> bool:
    """Tells whether two tables agree but for rounding, which differs between processors."""
    slack = ROUNDING * np.abs(now.ranges).max(axis=-1, keepdims=True, initial=0)
    return (
        (then.rows, len(then.ranges)) == (now.rows, len(now.ranges))
        and np.allclose(then.ranges, now.ranges, 0, slack)
        and not abs(then.spread - now.spread) > ROUNDING * now.spread  # which may be unknown
    )


def _put_back(search: Archipelago, state: dict[str, Any]) -> int:
    """Rebuilds the archive and the queue as they were saved, and returns the granted evaluations.

    The caller reports a ValueError as a damaged file.
    """
    if state["checksum"] != _checksum(state["search"]):
        raise ValueError
    columns = max(len(search.data.box), len(search.structure.part.box))
    saved = TypeAdapter(_SavedSearch).validate_python(state["search"], context={"columns": columns})
    fit_of = cache(lambda focus, tree: search.worker.fitter(focus).fit(tree, 0))
    archives = []
    for focus, front, rivals in saved.snapshots:
        by_size = {fit.size: fit for fit in (fit_of(focus, tree) for tree in front)}
        by_form = {fit.form: fit for fit in (fit_of(focus, tree) for tree in rivals)}
        # Where no formula obeyed the limits, the new archive's stand-in serves.
        archives.append((focus, by_size or search.archive.fits, by_form))

    snapshots = [Snapshot(*archive) for archive in archives]

    # The search's own archive keeps its rows' weights, which a snapshot drops.
    search.focus, search.archive.fits, search.archive.rivals = archives[0]
    search.worker.seed = saved.seed
    vars(search).update(zip(_COUNTERS, saved.counters, strict=True))
    search.archive.fitter = search.worker.fitter(search.focus)
    for number, place, credit, quota, island, proposal in saved.queue:
        job = Job(number, snapshots[place], credit, quota, None, proposal)
        if island:
            rows, packed = island.configuration.rows, base64.b64decode(island.population)
            if not len(island.configuration.worst) <= rows <= most_rows(search.settings.sections):
                raise ValueError
            population = zlib.decompressobj().decompress(packed, MOST_BYTES)
            job = job._replace(island=island._replace(population=population))
            _check_population(search.worker.island(job))
        search.queue.append(job)
    if not search.queue:
        search.islands = 0  # so that `next_job` starts them anew
    return saved.granted
