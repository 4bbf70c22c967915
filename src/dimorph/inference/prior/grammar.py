"""A formula as the choices that write it: of terms, of their factors, and of their exponents.

Constants that merely scale a term are no choice, so a form reads the same in any units.
"""

import math

from dimorph.formula.operators import COMPARISONS
from dimorph.formula.parameter import ROUND
from dimorph.formula.tree import CONSTANT, VARIABLE, Defined, Node, exact, factors, terms

# What is chosen, with its context from the nearest on; and the outcome.
Choice = tuple[tuple[str, ...], str]

OTHER_BASE = 2.0  # nats, for an exponential whose base is not e
RELATED_EXPONENT = 1.5  # nats, for one that differs from another of its term by a whole number
FLAT, STEEP = 0.02, 4.0  # fitted exponents beyond these are ever less likely

_MINUS = exact(-1)
_KINDS = {"+": "bracket", "-": "bracket", "sin": "wave", "cos": "wave", "pow": "power"}
_KINDS |= {"min": "kink", "max": "kink", "abs": "kink", "sinh": "hyperbolic", "cosh": "hyperbolic"}
_KINDS |= dict.fromkeys(("where", "sign"), "switch") | dict.fromkeys(COMPARISONS, "test")
_EXPONENTS = {1.0: "1", 2.0: "2", 3.0: "3", 0.5: "1/2"}


# The log of the sum that normalizes the odds of the other round exponents.
_WHICH_ROUND = math.log(
    sum(math.exp(-c) for e, c in ROUND.items() if e > 0 and e not in _EXPONENTS)
)


def unsigned_factors(node: Node) -> list[tuple[Node, float]]:
    """Returns a product's factors without its sign, which is no choice."""
    return [factor for factor in factors(node) if factor[0] != _MINUS]


def derive(tree: Node, variables: int) -> tuple[list[Choice], float, str]:
    """Returns the choices, in a table in which so many columns vary; a cost; and the form.

    The cost is of what needs no statistics: which variables, which round numbers, in any order.
    The form is equal for formulas that differ only in their constants or their order.
    """
    writer = _Deriver(variables)
    form = writer.sum(tree, "top", "plain")
    return writer.choices, writer.cost, form


class _Deriver:
    """Each method notes the choices that write its part, and returns that part's form."""

    def __init__(self, variables: int) -> None:
        self.variables, self.many = variables, "many" if variables > 1 else "one"
        self.choices: list[Choice] = []
        self.cost = 0.0

    def sum(self, node: Node, parent: str, depth: str) -> str:
        """Chooses how many terms, and whether an offset. `depth` says if it is in a function."""
        every = [term for term, _ in terms(node)]
        varying = [term for term in every if term.op != CONSTANT]
        for k in range(len(varying) + 1):
            outcome = "more" if k < len(varying) else "end"
            # The context has the number of terms so far, where 3 stands for three or more.
            self.choices.append((("term", str(min(k, 3)), parent), outcome))
        offset = len(varying) < len(every)
        several = "sum" if len(varying) > 1 else "single"
        if varying:
            self.choices.append((("offset", several, parent), "yes" if offset else "no"))
        self.cost += sum(ROUND.get(term.number, 0.0) for term in every if term.op == CONSTANT)
        forms = sorted(self.term(term, parent, depth, several) for term in varying)
        self.cost -= math.lgamma(len({*forms}) + 1)  # k different terms have k! orders
        return "+".join([*forms, "c"] if offset else forms)

    def term(self, node: Node, parent: str, depth: str, several: str) -> str:
        """Chooses the bare variables of a product, and then the kinds of its other factors."""
        every = unsigned_factors(node)
        bare = [(base, e) for base, e in every if base.op == VARIABLE]
        others = [(base, e) for base, e in every if base.args]
        numbers = [base.number for base, _ in every if base.op == CONSTANT]
        self.cost += sum(1 + ROUND[number] for number in numbers if number in ROUND)
        count, variables = len(bare), max(self.variables, len(bare))
        for k in range(min(count + 1, variables)):
            context = "variable", str(min(k, 3)), self.many, parent, several
            self.choices.append((context, "more" if k < count else "end"))
        self.cost += math.log(math.comb(variables, count))  # which of the variables

        forms, used = [], set[float]()
        for base, e in bare:
            forms.append(f"x{base.column}{self.exponent(e, 'variable', used, parent)}")
        for k, kind in enumerate([*(kind_of(base.op) for base, _ in others), "end"]):
            place = "later" if k else "beside" if bare else "alone"
            self.choices.append((("factor", place, depth, parent), kind))
            for base, e in others[k : k + 1]:  # the kth factor, or none at the "end"
                forms.append(self.factor(base, kind, depth) + self.exponent(e, kind, used, parent))
        return "*".join(sorted(forms))

    def factor(self, node: Node, kind: str, depth: str) -> str:
        """Chooses the function of this kind, and its arguments."""
        if kind == "bracket":
            return f"({self.sum(node, kind, depth)})"
        if kind == "power" and node.args[0].op == CONSTANT:  # an exponential in another base
            self.choices[-1] = self.choices[-1][0], "exp"
            self.cost += OTHER_BASE
            return f"exp({self.sum(node.args[1], 'exp', 'nested')})"
        # The operators of one kind, such as sin and cos, are equally likely.
        self.cost += math.log(list(_KINDS.values()).count(kind) or 1)
        parent = kind if kind in ("exp", "log", "wave") else "function"
        args = node.args
        if node.op == "where" and args[0].op in COMPARISONS:  # the two are one choice
            args = (*args[0].args, *args[1:])
        forms = [self.sum(arg, parent, "nested") for arg in args]
        if kind == "kink":  # the order of its arguments does not matter
            forms.sort()
        return f"{node.op}({','.join(forms)})"

    def exponent(self, exponent: float, kind: str, used: set[float], parent: str) -> str:
        """Chooses an exponent's size and sign. `used` are the term's sizes so far, other than 1."""
        size = abs(exponent)
        base = kind if kind in ("variable", "bracket", "exp") else "function"
        outcome = _EXPONENTS.get(size, "round" if size in ROUND else "fitted")
        if size != 1 and size in used:
            outcome = "same"
        elif outcome == "round" and size % 1 and any(_differ_by_whole(size, e) for e in used):
            outcome = "same"  # as where a group such as Re**0.25 is multiplied out
            self.cost += RELATED_EXPONENT
        elif outcome == "round":
            self.cost += ROUND[size] + _WHICH_ROUND
        elif outcome == "fitted":
            # A steep power is an exponential in disguise, and a flat one a logarithm.
            self.cost += 2 * math.log(max(1, size / STEEP, FLAT / (size or 1)))
        after = "after" if used else "first"
        self.choices.append((("exponent", base, after, self.many), outcome))
        self.choices.append((("sign", base, parent), "+" if exponent > 0 else "-"))
        if size != 1:
            used.add(size)
        # The form keeps only the exponent's sign, and by a "p" that its size is not 1.
        return ("^" if exponent > 0 else "/") + ("" if size == 1 else "p")


def _differ_by_whole(size: float, other: float) -> bool:
    """Returns whether the sum or the difference of two exponents is a whole number."""
    return any(abs(math.remainder(size + sign * other, 1)) < 1e-9 for sign in (1, -1))


def kind_of(op: str) -> str:
    """Returns the kind of factor that an operator makes."""
    return "defined" if isinstance(op, Defined) else _KINDS.get(op, op)
