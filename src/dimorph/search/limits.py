"""What a user forbids a formula. Importing this does not import Numba."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dimorph.formula.tree import CONSTANT, Node, walk


@dataclass(frozen=True)
class Limits:
    max_constants: int | None = None

    def admits(self, tree: Node) -> bool:
        if self.max_constants is None:
            return True
        return sum(node.op == CONSTANT for node in walk(tree)) <= self.max_constants

    def write(self, record: np.ndarray) -> None:
        """Fills the kernels' record, which spares the islands hopeless children."""
        record["constants"] = 2**30 if self.max_constants is None else self.max_constants


NO_LIMITS = Limits()
