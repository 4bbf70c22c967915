"""What evolves: each output itself, or the unknown functions and constants of a template."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dimorph.constraints.proofs import is_proved
from dimorph.constraints.shape import Shape
from dimorph.constraints.structural import Constraints
from dimorph.errors import InputError
from dimorph.formula.evaluate import evaluate
from dimorph.formula.system import EQUATIONS, System
from dimorph.formula.text import expression
from dimorph.formula.tree import ONE, Node, call, size, substituted, variable


class Parts:
    """With no template, a part is an output."""

    def __init__(self, box: np.ndarray, probes: np.ndarray, outputs: int) -> None:
        self.box, self.probes = box, probes  # of all that the parts take as arguments
        self.scopes = [range(len(box))] * outputs  # which of those each part takes

    def room(self, max_size: int) -> int:
        """The nodes that all parts together may have."""
        return max_size * len(self.scopes)

    def assemble(self, trees: Sequence[Node]) -> Sequence[Node]:
        return trees

    def split(self, outputs: Sequence[Node]) -> Sequence[Node] | None:
        return outputs

    def values(self, outputs: Sequence[Node], behaviour: np.ndarray) -> np.ndarray:
        """The outputs' own, from which two candidates are told apart."""
        return behaviour

    def bounds(self, constraints: Sequence[Constraints]) -> np.ndarray:
        """The least and the greatest behaviour that the outputs' constraints allow."""
        high = np.full((len(self.scopes), self.probes.shape[1]), np.inf)
        low = -high
        for k, limits in enumerate(constraints):
            for shape in (shape for shape in limits.shapes if shape.column is None):
                inside = (self.probes == self.probes.clip(shape.box[:, :1], shape.box[:, 1:])).all(
                    0
                )
                low[k, inside] = low[k, inside].clip(min=shape.low)
                high[k, inside] = high[k, inside].clip(max=shape.high)
        return np.array([low, high])

    def is_finite(self, outputs: Sequence[Node]) -> bool:
        """Given that the parts are."""
        return True


class TemplateParts(Parts):
    """A part for each unknown function of the system, and then for each named constant."""

    def __init__(self, box: np.ndarray, probes: np.ndarray, system: System) -> None:
        self.system, self._finite, self._points = system, Shape("finite", box), probes
        # Where the arguments hold named constants, the parts are compared with those at 1.
        columns = np.vstack([probes, np.ones((len(system.constants), probes.shape[1]))])
        self.scopes, ends, places = [], list[tuple[float, float]](), np.arange(probes.shape[1])
        rows: list[np.ndarray] = []
        for name, calls in system.calls.items():
            values = np.array([[evaluate(arg, columns) for arg in node.args] for node in calls])
            if not np.isfinite(values).all():
                raise InputError(f"the template: an argument of {name} is not finite on the ranges")
            self.scopes.append(range(len(rows), len(rows) + len(values[0])))
            rows += list(values[places % len(calls), :, places].T)  # its calls take turns
            ends += zip(values.min(axis=(0, 2)), values.max(axis=(0, 2)), strict=True)
        self.scopes += [range(0)] * len(system.constants)
        self.probes, self.box = np.array(rows or probes[:1]), np.array(ends or box[:1])

    def room(self, max_size: int) -> int:
        """Each name has one node in the template already."""
        spare = sum(max(max_size - size(tree), 0) for tree in self.system.equations)
        return spare + 2 * len(self.scopes)

    def assemble(self, trees: Sequence[Node]) -> Sequence[Node]:
        functions = {
            name: substituted(tree, [variable(j - scope.start) for j in range(scope.stop)])
            for name, tree, scope in zip(self.system.calls, trees, self.scopes, strict=False)
        }
        return self.system.filled(functions, trees[len(functions) :]).args

    def split(self, outputs: Sequence[Node]) -> Sequence[Node] | None:
        if (found := self.system.matched(call(EQUATIONS, *outputs))) is None:
            return None
        functions, constants = found
        trees = [
            substituted(functions[name], list(map(variable, scope)))
            for name, scope in zip(self.system.calls, self.scopes, strict=False)
        ]
        trees += [constants.get(k, ONE) for k in range(len(self.system.constants))]
        text = partial(expression, variables=self.system.variables)
        return trees if [*map(text, self.assemble(trees))] == [*map(text, outputs)] else None

    def values(self, outputs: Sequence[Node], behaviour: np.ndarray) -> np.ndarray:
        return np.concatenate([evaluate(tree, self._points) for tree in outputs])

    def bounds(self, constraints: Sequence[Constraints]) -> np.ndarray:
        return super().bounds(())

    def is_finite(self, outputs: Sequence[Node]) -> bool:
        return all(is_proved(self._finite, tree) for tree in outputs)
