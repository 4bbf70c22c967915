"""Keeps an island's children near the limits, so that its work is not lost at the front.

For a shape, the sample gains rows of next to no weight. They change no fit, but their residuals
give a child's values at those points.
"""

import math
from collections.abc import Collection

import numpy as np

from dimorph.constraints.shape import Checks
from dimorph.constraints.structural import Constraints
from dimorph.evolution.minibatch import Configuration, Minibatch
from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import CONSTANT, Node, columns_in, size, walk
from dimorph.inference.dataset import padded
from dimorph.inference.links import HOLE
from dimorph.kernels import symbols as s
from dimorph.kernels.constraints import MAX_CHECKS, MAX_GROUPS
from dimorph.kernels.expr.alphabet import alphabet
from dimorph.kernels.simd.lanes import aligned_copy
from dimorph.kernels.workspace import MAX_ROWS
from dimorph.structure.part import Part
from dimorph.structure.scalar import Structure

_AMPLE = 2**30
_FAINT = 2.0**-100  # the weight of a row that only reports, against that of the others
_FIXED_CHECKS = 16  # every island has these, and draws the rest


def constrain(
    structure: Structure, configuration: Configuration, batch: Minibatch, rules: np.ndarray
) -> None:
    """Fills the limits of a new island's rules, and may add rows to its sample."""
    record, limits, checks = rules["limits"][0], structure.constraints, batch.part.checks
    if configuration.kind == "plain":
        return
    if limits.structural:
        _write_structure(limits, alphabet(structure.gene_operators).codes, batch, record)
    if checks is not None and len(batch.weights) + 2 * MAX_CHECKS <= MAX_ROWS:
        rest = np.random.default_rng(configuration.seed).permutation(len(checks.a))
        picks = np.r_[:_FIXED_CHECKS, rest[: MAX_CHECKS - _FIXED_CHECKS]]
        with np.errstate(all="ignore"):
            _write_checks(checks.pick(picks), batch, record)


def _write_structure(
    limits: Constraints, codes: dict[str, int], batch: Minibatch, record: np.void
) -> None:
    def bits(ops: Collection[str]) -> int:
        return sum(1 << codes[op] for op in set(ops) if codes[op] < s.CONSTANT)

    def cost(tree: Node) -> int:
        return size(tree) + limits.surcharge(tree)

    record["structural"], record["powers"] = True, batch.link.product
    record["costs"], record["left_sizes"], record["right_sizes"] = 1, _AMPLE, _AMPLE
    for op, code in codes.items():
        record["costs"][code], record["holds"][code] = limits.costs.get(op, 1), bits([op])
        record["bans"][code] = bits(limits.bans.get(op, ()))
        for side, name in enumerate(("left_sizes", "right_sizes")):
            record[name][code] = limits.argument_sizes.get((op, side), _AMPLE)
    for code, group in enumerate(batch.terminals[:MAX_GROUPS], s.VARIABLE):
        record["costs"][code] = cost(group)
        record["holds"][code] = bits([node.op for node in walk(group)])
    # The bits that no operator has mark the terminals that are barred from one.
    plain = type(batch.part) is Part  # else its variables are not the user's
    for bit, (op, columns) in zip(range(s.CONSTANT, 63), limits.barred.items(), strict=False):
        for code, group in enumerate(batch.terminals[:MAX_GROUPS] if plain else (), s.VARIABLE):
            record["holds"][code] |= bool(columns_in(group) & columns.keys()) << bit
        record["bans"][codes[op]] |= 1 << bit

    # The link's outer part uses up some of each limit.
    node, banned = batch.link.outer, set[str]()
    room = (limits.max_size or _AMPLE) - cost(node) + 1
    while node != HOLE:
        side = int(HOLE not in walk(node.args[0]))
        banned |= limits.bans.get(node.op, set())
        room = min(room, limits.argument_sizes.get((node.op, side), _AMPLE))
        node = node.args[side]
    record["size"], record["banned"] = room + 2, bits(banned)  # simplifying may shed nodes
    spent = sum(
        n.op == CONSTANT and abs(n.value) not in (0.5, 1, 2) for n in walk(batch.link.outer)
    )
    record["constants"] = _AMPLE if limits.max_constants is None else limits.max_constants - spent


def _write_checks(checks: Checks, batch: Minibatch, record: np.void) -> None:
    checks = checks._replace(**_in_link_terms(checks, batch))
    usable = np.isfinite(checks.a + checks.b + checks.c)
    for row in _rows_at(checks.points, batch):
        usable &= np.isfinite(row).all(axis=0)
    if not usable.any():
        return
    checks = checks.pick(usable)
    points = checks.points.reshape(len(checks.points), -1)
    points, places = np.unique(points, return_inverse=True, axis=1)
    first, faint = len(batch.weights), batch.weights.max() * _FAINT
    _add_rows(batch, points, faint)
    places = first + places.reshape(2, -1)
    record["check_count"] = len(checks.a)
    # A residual there is -faint times the value.
    record["checks"][: len(checks.a)] = np.c_[places.T, -checks.a, -checks.b, checks.c * faint]


def _in_link_terms(checks: Checks, batch: Minibatch) -> dict[str, np.ndarray]:
    """The checks as ones on what the genes add up to, where the sample's nearest row puts it.

    That is exact, but for a slope in a variable that the link's outer part holds.
    """
    link, first = batch.link, checks.points[:, 0]
    real = batch.weights > 0
    spread = batch.inputs.std(axis=1)[:, None] + 1e-300
    distances = [(((batch.inputs[:, real] - p[:, None]) / spread) ** 2).sum(0) for p in first.T]
    if not real.any():
        return {"c": checks.c * math.nan}
    near = batch.wanted[real][np.argmin(distances, axis=1)]

    def outer(hole: np.ndarray) -> np.ndarray:
        return evaluate(link.outer, [*checks.points, np.array([hole, hole])])

    def linked(hole: np.ndarray) -> np.ndarray:
        return np.log(np.abs(hole)) if link.product else hole

    values = outer(near)
    tolerance = 1e-9 * np.abs(checks.a * values[0]).max(initial=0, where=np.isfinite(values[0]))
    slopes = (outer(near * (1 + 1e-6)) - values) / (linked(near * (1 + 1e-6)) - linked(near))
    a, b = checks.a * slopes[0], checks.b * slopes[1]
    c = checks.margins(values) - (a + b) * linked(near) + tolerance

    edge, reached = link.inverted(first, -(checks.c + tolerance) / checks.a)
    reachable = (reached != 0) & ((edge * near > 0) | (not link.product))
    side = np.sign(checks.a * (values[0] - outer(edge)[0]) * (linked(near) - linked(edge)))
    side[~reachable] = math.nan
    is_bound = checks.b == 0
    return {
        "a": np.where(is_bound, side, a),
        "b": b,
        "c": np.where(is_bound, -side * linked(edge), c),
    }


def _rows_at(points: np.ndarray, batch: Minibatch) -> list[np.ndarray]:
    """The terminals at these points, and then the columns that the link gets for free."""
    terminals = [evaluate(terminal, points) for terminal in batch.terminals]
    return [*terminals, np.ones(points.shape[1:]), *np.log(np.abs(points[batch.powers]))]


def _add_rows(batch: Minibatch, points: np.ndarray, faint: float) -> None:
    sample, count = batch.sample, len(batch.terminals)
    points = np.pad(points, ((0, 0), (0, padded(points.shape[1]) - points.shape[1])), "edge")
    rows = np.array(_rows_at(points, batch))
    free = np.array(_rows_at(batch.inputs, batch)[count:]) * batch.weights
    basis = faint * np.linalg.lstsq(free.T, sample.basis.T)[0].T @ rows[count:]
    target = -(sample.basis @ (batch.target * batch.weights)) @ basis

    def longer(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        return aligned_copy(np.concatenate([old, new], axis=-1))

    batch.sample = sample._replace(
        inputs=longer(sample.inputs, rows[:count]),
        target=longer(sample.target, target),
        weights=longer(sample.weights, np.full((len(sample.weights), len(target)), faint)),
        basis=longer(sample.basis, basis),
    )
