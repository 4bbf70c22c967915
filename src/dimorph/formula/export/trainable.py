"""A PyTorch module and a JAX function, whose constants are one array that can be trained."""

import math

from dimorph.formula.evaluate import expanded
from dimorph.formula.export.code import ONCE, fold_constants, indented
from dimorph.formula.export.python import Python, forms_in
from dimorph.formula.tree import (
    CONSTANT,
    VARIABLE,
    Defined,
    Node,
    call,
    columns_in,
    definitions,
    fold,
    free,
    held,
    rewritten,
    variable,
    walk,
    with_leaves,
)

_MAX_NODES = 100_000  # with the user's operators written out
_BRANCHES = {"if_true": "only({} != 0, {})", "if_false": "only({} == 0, {})"}
_ONLY = (
    "def only(rows, a):  # the other rows pass no gradient back\n    return {}.where(rows, a, {})\n"
)


class _Trainable(Python):
    array: str  # that holds the constants
    holder: str  # the format of the name of the class or the array that is outside the function
    template: str
    look_up = "{0} = {2}[{group}]"

    def write(self, tree: Node) -> str:
        tree, values = _opened(tree, len(self.inputs))
        self.inputs += (f"{self.array}[{k}]" for k in range(len(values)))
        tables = []
        for row in self.lookup.values:
            tables.append(f"{self.array}[{len(values)}:{len(values) + len(row)}]")
            values += row
        holder = self.names.new(self.filled(self.holder, self.name[0].upper() + self.name[1:]))
        statements = self.legend + self.statements(_masked(tree), tables)
        lines = [*dict.fromkeys(self.needed_helpers().values()), *statements]
        source = self.filled(
            self.template,
            holder=holder,
            values=values,
            numpy="import numpy as np\n" if self.labels else "",
            comma=", " if self.arguments else "",
            function=indented(lines),
            method=indented(lines, 2),
        )
        return source + self.groups()


class Torch(_Trainable):
    array, holder, infinity, nan = "c", "{}Module", "torch.inf", "torch.nan"
    reserved = (*Python.reserved, "torch", "self", "super", "c", "tensor", "cbrt", "sign", "only")
    forms = (
        forms_in("torch")
        | _BRANCHES
        | {
            "cbrt": "cbrt",
            "sign": "sign",
            "round": "torch.round",
            "min": "torch.minimum(tensor({}), tensor({}))",
            "max": "torch.maximum(tensor({}), tensor({}))",
            "mod": "torch.remainder(tensor({}), tensor({}))",
            "where": "torch.where({}, {}, torch.where({}, {}, tensor(torch.nan)))",
        }
    )
    helpers = dict.fromkeys(_BRANCHES, _ONLY.format("torch", "a.detach()")) | {
        "cbrt": "def cbrt(a):\n    return a.sign()*a.abs()**(1/3)\n",
        "sign": "def sign(a):  # torch.sign makes 0 of a NaN\n"
        "    return torch.where(a.isnan(), a, a.sign())\n",
    }
    cast = "{0} = tensor({0})"
    full = "tensor({1})*torch.ones_like(tensor({0}))"
    template = """\
{numpy}import torch


class {holder}(torch.nn.Module):
    def __init__(self):
        super().__init__()
        values = torch.tensor({values}, dtype=torch.float64)
        self.constants = torch.nn.Parameter(values)

    def forward(self, {arguments}):
        c = self.constants

        def tensor(a):
            return torch.as_tensor(a, dtype=c.dtype, device=c.device)

{method}


{name} = {holder}()
"""


class Jax(_Trainable):
    array, holder, infinity, nan = "constants", "{name}_constants", "jnp.inf", "jnp.nan"
    reserved = (*Python.reserved, "jax", "jnp", "constants", "sign", "only")
    forms = forms_in("jnp") | _BRANCHES | {"erf": "jax.lax.erf", "sign": "sign"}
    helpers = dict.fromkeys(_BRANCHES, _ONLY.format("jnp", "jax.lax.stop_gradient(a)")) | {
        "sign": "def sign(a):  # jnp.sign keeps the sign of -0.0\n"
        "    return jnp.where(a == 0, 0.0, jnp.sign(a))\n",
    }
    cast = "{0} = jnp.asarray({0}, dtype=jnp.float64)"
    full = "jnp.full(jnp.asarray({}).shape, {}, dtype=jnp.float64)"
    template = """\
import jax
import jax.numpy as jnp
{numpy}
jax.config.update("jax_enable_x64", True)  # else JAX rounds to single precision

{holder} = jnp.array({values})


def {name}({arguments}{comma}constants={holder}):
    constants = jnp.asarray(constants, dtype=jnp.float64)
{function}
"""


def _opened(tree: Node, first: int) -> tuple[Node, list[float]]:
    """With variables from `first` on in the place of the constants, and their values.

    A whole exponent stays, since under a negative base it has no gradient.
    """

    def hold_exponents(node: Node, args: list[Node]) -> Node:
        for k in _exponents(node.op):
            if args[k].op == CONSTANT and args[k].value.is_integer():
                args[k] = held(args[k].value)
        return node._replace(args=tuple(args)) if args or node.op != CONSTANT else free(node.value)

    def as_variable(leaf: Node) -> Node:
        if not (leaf.is_free and math.isfinite(leaf.value)):
            return leaf
        values.append(leaf.value)
        return variable(first + len(values) - 1)

    values: list[float] = []
    return with_leaves(fold(fold_constants(tree), hold_exponents), as_variable), values


def _exponents(op: str) -> set[int]:
    """The arguments that end up in an exponent."""
    if isinstance(op, Defined):
        return {k for node in walk(op.body) if node.op == "pow" for k in columns_in(node.args[1])}
    return {1} if op == "pow" else set()


def _masked(tree: Node) -> Node:
    """In a branch of a `where`, each variable passes gradients only on the rows that take it.

    On the others the branch may be undefined, and 0 times NaN would spoil the sum over the rows.
    """

    def mask(branch: Node, op: str, test: Node) -> Node:
        if branch.op == VARIABLE:
            return call(op, test, branch)
        args = branch.args if branch.op == ONCE else (mask(arg, op, test) for arg in branch.args)
        return branch._replace(args=tuple(args))

    def masked(node: Node) -> Node:
        if node.op != "where" or not any(branch.args for branch in node.args[1:]):
            return node
        test, first, second = call(ONCE, node.args[0]), *node.args[1:]
        return call("where", test, mask(first, "if_true", test), mask(second, "if_false", test))

    bodies = [tree, *(op.body for op in definitions(tree))]
    if any(node.op == "where" for body in bodies for node in walk(body)):
        return rewritten(fold_constants(expanded(tree, _MAX_NODES)), masked)
    return tree
