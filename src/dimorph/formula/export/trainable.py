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
    exact,
    free,
    opened,
    operators_in,
    rewritten,
    walk,
)

_MAX_NODES = 100_000  # with the user's operators written out


def _masks(module: str, stopped: str) -> dict[str, str]:
    """Returns the helpers by which b passes a gradient back only where a is true, or false."""
    body = f"# The other rows pass no gradient back.\nreturn {module}.where(a {{}} 0, b, {stopped})"
    return {"if_true": body.format("!="), "if_false": body.format("==")}


class _Trainable(Python):
    array: str  # that holds the constants
    template: str  # of the file
    look_up = "{0} = {2}[{group}]"

    def write(self, tree: Node) -> str:
        """Writes the file. Its array has the formula's constants, and then the groups' values."""
        # Each constant becomes a further input, which prints as an element of the array.
        (tree,), constants = opened([_with_trained_constants(tree)], len(self.inputs))
        values = [leaf.value for leaf in constants]
        self.inputs += (f"{self.array}[{k}]" for k in range(len(values)))
        tables = []  # the array's slice for each constant that differs by group
        for row in self.lookup.values:
            tables.append(f"{self.array}[{len(values)}:{len(values) + len(row)}]")
            values += row
        statements = self.statements(_masked(tree), tables)
        lines = self.needed_helpers() + self.legend + statements
        source = self.filled(
            self.template,
            module=f"{self.name[0].upper()}{self.name[1:]}Module",
            values=values,
            numpy="import numpy as np\n" if self.labels else "",
            comma=", " if self.arguments else "",
            function=indented(lines),
            method=indented(lines, 2),
        )
        return source + self.groups()


class Torch(_Trainable):
    reserved = (*Python.reserved, "torch", "self", "super", "c", "tensor")
    array = "c"
    infinity = "torch.inf"
    nan = "torch.nan"
    forms = forms_in("torch") | {
        "erf": "torch.erf",
        "round": "torch.round",
        "min": "torch.minimum(tensor({}), tensor({}))",
        "max": "torch.maximum(tensor({}), tensor({}))",
        "mod": "torch.remainder(tensor({}), tensor({}))",
        "where": "torch.where({}, {}, torch.where({}, {}, tensor(torch.nan)))",
    }
    helpers = _masks("torch", "b.detach()") | {
        "cbrt": "return a.sign()*a.abs()**(1/3)",
        "sign": "return torch.where(a.isnan(), a, a.sign())  # torch.sign makes 0 of a NaN",
    }
    cast = "{0} = tensor({0})"
    full = "tensor({1})*torch.ones_like(tensor({0}))"
    template = """\
{numpy}import torch


class {module}(torch.nn.Module):
    def __init__(self):
        super().__init__()
        values = torch.tensor({values}, dtype=torch.float64)
        self.constants = torch.nn.Parameter(values)

    def forward(self, {arguments}):
        c = self.constants

        def tensor(a):
            return torch.as_tensor(a, dtype=c.dtype, device=c.device)

{method}


{name} = {module}()
"""


class Jax(_Trainable):
    reserved = (*Python.reserved, "jax", "jnp", "constants")
    array = "constants"
    infinity = "jnp.inf"
    nan = "jnp.nan"
    forms = forms_in("jnp") | {"erf": "jax.lax.erf"}
    helpers = _masks("jnp", "jax.lax.stop_gradient(b)") | {
        "sign": "return jnp.where(a == 0, 0.0, jnp.sign(a))  # jnp.sign keeps the sign of -0.0",
    }
    cast = "{0} = jnp.asarray({0}, dtype=jnp.float64)"
    full = "jnp.full(jnp.asarray({}).shape, {}, dtype=jnp.float64)"
    template = """\
import jax
import jax.numpy as jnp
{numpy}
jax.config.update("jax_enable_x64", True)  # else JAX rounds to single precision

{name}_constants = jnp.array({values})


def {name}({arguments}{comma}constants={name}_constants):
    constants = jnp.asarray(constants, dtype=jnp.float64)
{function}
"""


def _with_trained_constants(tree: Node) -> Node:
    """Frees each finite constant but a whole exponent, which has no gradient at a negative base."""

    def marked(node: Node) -> Node:
        if node.op == CONSTANT and math.isfinite(node.value):
            return free(node.value)
        for k in _exponents(node.op):
            if node.args[k].op == CONSTANT and node.args[k].value.is_integer():
                node = node.with_arg(k, exact(node.args[k].value))
        return node

    return rewritten(fold_constants(tree), marked)


def _exponents(op: str) -> set[int]:
    """Returns the places of the arguments that end up in an exponent."""
    if isinstance(op, Defined):
        in_exponents = [columns_in(node.args[1]) for node in walk(op.body) if node.op == "pow"]
        return set().union(*in_exponents)
    return {1} if op == "pow" else set()


def _masked(tree: Node) -> Node:
    """Lets each variable in a branch of a `where` pass gradients only on the rows that take it.

    On the others the branch may be undefined, and 0 times NaN would spoil the sum over the rows.
    """

    def mask(branch: Node, op: str, test: Node) -> Node:
        if branch.op == VARIABLE:
            return call(op, test, branch)
        # The condition of an inner `where` is left as it is.
        args = branch.args if branch.op == ONCE else (mask(arg, op, test) for arg in branch.args)
        return branch._replace(args=tuple(args))

    def masked(node: Node) -> Node:
        if node.op != "where" or not any(branch.args for branch in node.args[1:]):
            return node
        condition, first, second = node.args
        test = call(ONCE, condition)
        return call("where", test, mask(first, "if_true", test), mask(second, "if_false", test))

    bodies = [tree, *(op.body for op in definitions(tree))]
    if any("where" in operators_in(body) for body in bodies):
        return rewritten(fold_constants(expanded(tree, _MAX_NODES)), masked)
    return tree
