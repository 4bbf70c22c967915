"""Edits of a gene's expressed part. A gene is opened as a tree, relinked, and written back."""

import math

from dimorph.kernels import symbols as s
from dimorph.kernels.expr.evaluation import append_gene, evaluate, load_gene
from dimorph.kernels.genome import copy_gene, express, random_constant, random_operator
from dimorph.kernels.jit import helper, inlined
from dimorph.kernels.rng import Rng, below, uniform
from dimorph.kernels.simd.lanes import WIDTH, fabs, load, popcount, total
from dimorph.kernels.workspace import Record

# The odds of the lesser choices. Those of the edits themselves are in `TUNED`.
NEW_GENE_STAYS = 0.5  # else it is edited at once
CONSTANT_LEAF = 0.15
SWAPPED = 0.4  # the new operand comes first
TREE_GROWS = 0.45  # a small tree gets one more operator
RESCALED_CONSTANT = 0.6  # else another leaf takes its place
FLIPPED_SIGN = 0.1
VARIABLE_EXPONENT = 0.5
# The uses of a new constant share out one draw: each takes what lies below it and above the last.
SHIFT, POWER, UNIT_FACTOR, FACTOR, FUNCTION = 0.3, 0.42, 0.6, 0.7, 0.9  # the rest: function ± 1

OPERATOR_DRAWS = 16  # in search of one arity
SMALL_TREE = 4  # operators, at most
# As logarithms.
SCALE_SPAN, LEAST_SCALE = 3.0, -2.0  # of a new constant, over the values that it meets
WAVE_SPAN = 2.5  # of a wave's frequency, beyond that
RESCALING_SPAN = 4.0


@helper
def _node(work: Record, symbol: int, left: int, right: int) -> int:
    """Adds a node to the program, and returns it. So do the functions below."""
    node = work.nodes
    work.symbol[node], work.constant[node] = symbol, 0.0
    work.left[node], work.right[node] = left, right
    work.nodes += 1
    return node


@helper
def _constant(work: Record, value: float) -> int:
    node = _node(work, s.CONSTANT, 0, 0)
    work.constant[node] = value
    return node


@helper
def _variable(work: Record, rules: Record, rng: Rng) -> int:
    """Returns a random variable."""
    return _node(work, s.VARIABLE + below(rng, rules.variables), 0, 0)


@helper
def _leaf(work: Record, rules: Record, rng: Rng) -> int:
    """Returns a random variable, or at times a constant."""
    if rules.constant_count and uniform(rng) < CONSTANT_LEAF:
        return _constant(work, random_constant(rules, rng))
    return _variable(work, rules, rng)


@helper
def _overwrite(work: Record, node: int, source: int) -> None:
    """Gives a node the symbol, the constant and the arguments of another."""
    work.symbol[node], work.constant[node] = work.symbol[source], work.constant[source]
    work.left[node], work.right[node] = work.left[source], work.right[source]


@helper
def _clone(work: Record, node: int) -> int:
    """Returns a copy of a node, with the same arguments."""
    work.nodes += 1
    _overwrite(work, work.nodes - 1, node)
    return work.nodes - 1


@helper
def _join(work: Record, op: int, a: int, b: int, rules: Record, rng: Rng) -> int:
    """Returns `op` on a alone, or on a and b in either order. Most exponents are constant."""
    if op == s.POW and rules.constant_count and uniform(rng) >= VARIABLE_EXPONENT:
        return _node(work, op, a, _constant(work, random_constant(rules, rng)))
    if op < s.FIRST_UNARY and uniform(rng) < SWAPPED:
        return _node(work, op, b, a)
    return _node(work, op, a, b)


@helper
def _operator(arity: int, rules: Record, rng: Rng) -> int:
    """Returns a random operator, which has that arity if the set has any."""
    op = random_operator(rules, rng)
    for _ in range(OPERATOR_DRAWS):
        if s.arity(op) == arity:
            break
        op = random_operator(rules, rng)
    return op


@helper
def _small_tree(work: Record, rules: Record, rng: Rng) -> int:
    """Returns a variable with a few random operators around it."""
    node = _variable(work, rules, rng)
    for _ in range(SMALL_TREE):
        if uniform(rng) > TREE_GROWS:
            break
        node = _join(work, random_operator(rules, rng), node, _leaf(work, rules, rng), rules, rng)
    return node


@helper
def _pick(mask: int, rng: Rng) -> int:
    """Returns the place of one of the bits that are set."""
    for _ in range(below(rng, popcount(mask))):
        mask &= mask - 1  # clears the lowest
    return popcount(~mask & (mask - 1))  # the zeros below its lowest bit


@helper
def _subtree(work: Record, child: Record, mate: Record, rules: Record, rng: Rng) -> int:
    """Returns a copy of a subtree of the child or of its mate, or else a small random tree."""
    donor = mate if uniform(rng) < rules.graft else child
    if not donor.active or uniform(rng) >= rules.copied_subtree:
        return _small_tree(work, rules, rng)
    root = append_gene(work, donor, _pick(donor.active, rng), rules)
    size = work.nodes - root
    return root + min(below(rng, size), below(rng, size))  # more often near the root


@inlined
def _allows(rules: Record, op: int) -> bool:
    return rules.allowed >> op & 1 == 1


@helper
def _scale(work: Record, node: int, rng: Rng) -> float:
    """Returns a number of about the node's magnitude, of either sign."""
    # One random vector of rows is enough for a magnitude.
    evaluate(work, WIDTH * below(rng, work.rows // WIDTH), WIDTH)
    magnitude = total(fabs(load(work.location[node]))) / WIDTH
    value = magnitude * math.exp(SCALE_SPAN * uniform(rng) + LEAST_SCALE)
    return math.copysign(value if 0.0 < value < math.inf else 1.0, uniform(rng) - 0.5)


@helper
def _with_constant(work: Record, node: int, rules: Record, rng: Rng) -> int:
    """Returns the subtree with a new constant, at the scale of the values that it meets."""
    scale, draw = _scale(work, node, rng), uniform(rng)
    inner = _clone(work, node)
    if draw < SHIFT and _allows(rules, s.ADD):
        return _node(work, s.ADD, inner, _constant(work, scale))
    if draw < POWER and _allows(rules, s.POW):
        return _node(work, s.POW, inner, _constant(work, 0.5 + uniform(rng)))
    if not _allows(rules, s.MULTIPLY):
        return inner
    if draw < FACTOR:
        factor = 1.0 if draw < UNIT_FACTOR else random_constant(rules, rng)
        return _node(work, s.MULTIPLY, _constant(work, factor), inner)
    op = _operator(1, rules, rng)
    if op < s.EXP and _allows(rules, s.EXP):  # a factor would only come out of a power
        op = s.EXP
    if op == s.SIN or op == s.COS:  # a wave may have many periods
        scale *= math.exp(-WAVE_SPAN * uniform(rng))
    scaled = _node(work, s.MULTIPLY, _constant(work, 1.0 / scale), inner)
    wrapped = _join(work, op, scaled, _leaf(work, rules, rng), rules, rng)
    if draw > FUNCTION and _allows(rules, s.ADD):
        one = _constant(work, math.copysign(1.0, uniform(rng) - 0.5))
        return _node(work, s.ADD, wrapped, one)
    return wrapped


@helper
def _change(work: Record, node: int, rules: Record, rng: Rng) -> int:
    """Returns a node with the same arguments and another symbol or constant."""
    symbol = work.symbol[node]
    if symbol == s.CONSTANT and rules.constant_count < 0 and uniform(rng) < RESCALED_CONSTANT:
        span = RESCALING_SPAN * uniform(rng) ** 2  # squared, so that most changes are small
        factor = math.exp(span * (uniform(rng) - 0.5))
        sign = -1.0 if uniform(rng) < FLIPPED_SIGN else 1.0
        return _constant(work, work.constant[node] * factor * sign)
    if symbol >= s.CONSTANT:
        return _leaf(work, rules, rng)
    op = _operator(s.arity(symbol), rules, rng)
    return _join(work, op, work.left[node], work.right[node], rules, rng)


@helper
def _edit(work: Record, child: Record, mate: Record, rules: Record, rng: Rng) -> None:
    """Replaces a random node of the tree whose root is node 0."""
    node = below(rng, work.nodes)
    draw = uniform(rng) - rules.change_symbol  # the kinds of edit share it out, in turn
    joined = rules.wrap_subtree + rules.join_subtree  # where the share of the joins ends
    if rules.tuning > 0.0 and uniform(rng) < rules.new_constant:
        new = _with_constant(work, node, rules, rng)
    elif draw < 0.0:
        new = _change(work, node, rules, rng)
    elif draw < rules.wrap_subtree:
        other = _leaf(work, rules, rng)
        new = _join(work, random_operator(rules, rng), _clone(work, node), other, rules, rng)
    elif draw < joined:
        other = _subtree(work, child, mate, rules, rng)
        op = _operator(2, rules, rng)
        new = _join(work, op, _clone(work, node), other, rules, rng)
    elif draw < joined + rules.hoist_subtree and work.symbol[node] < s.CONSTANT:
        new = work.left[node] if uniform(rng) < 0.5 else work.right[node]
    else:
        new = _subtree(work, child, mate, rules, rng)
    _overwrite(work, node, new)


@helper
def _write_gene(work: Record, root: int, child: Record, gene: int, rules: Record) -> bool:
    """Writes the tree as a gene, unless an operator would fall in the tail. Returns if it did."""
    work.queue[0] = root  # the queue lists the nodes level by level
    at, end = 0, 1
    while at < end:
        node = work.queue[at]
        arity = s.arity(work.symbol[node])
        if arity and at >= rules.head:
            return False
        work.queue[end], work.queue[end + 1] = work.left[node], work.right[node]
        at += 1
        end += arity
    for at in range(end):
        child.symbols[gene * rules.length + at] = work.symbol[work.queue[at]]
        child.constants[gene * rules.length + at] = work.constant[work.queue[at]]
    express(child, gene, rules)
    child.active |= 1 << gene
    return True


@helper
def _vacancy(child: Record, output: int, rules: Record, rng: Rng) -> int:
    """Returns a silent gene of that output, or else any of its genes."""
    for gene in range(output, rules.genes, rules.outputs):
        if not child.active >> gene & 1:
            return gene
    return output + rules.outputs * below(rng, rules.genes // rules.outputs)


@helper
def edit(child: Record, mate: Record, rules: Record, work: Record, rng: Rng) -> int:
    """Edits a gene, in place or as a copy beside it, or adds a new one. Returns its mask."""
    if not child.active or uniform(rng) < rules.new_gene:
        work.nodes = 0
        root = _subtree(work, child, mate, rules, rng)
        source = gene = _vacancy(child, below(rng, rules.outputs), rules, rng)
        if not _write_gene(work, root, child, gene, rules):
            return 0
        if uniform(rng) < NEW_GENE_STAYS:
            return 1 << gene
    else:
        source = gene = _pick(child.active, rng)
        if uniform(rng) < rules.edit_copy:
            gene = _vacancy(child, gene % rules.outputs, rules, rng)
    load_gene(work, child, source, rules)
    _edit(work, child, mate, rules, rng)
    return 1 << gene if _write_gene(work, 0, child, gene, rules) else 0


@helper
def share_genes(child: Record, mate: Record, rules: Record, rng: Rng) -> bool:
    """Gives the child its mate's new genes, for the link to choose from. Returns if it had any."""
    shared = False
    for other in range(rules.genes):
        if not mate.active >> other & 1:
            continue
        output = other % rules.outputs
        for gene in range(output, rules.genes, rules.outputs):
            if child.active >> gene & 1 and child.shapes[gene] == mate.shapes[other]:
                break  # the child has one like it
        else:
            gene = _vacancy(child, output, rules, rng)
            copy_gene(child, gene, mate, other, rules)
            child.active |= 1 << gene
            shared = True
    return shared
