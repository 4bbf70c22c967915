"""Counts the choices that write the textbook formulas, for the prior over forms.

python benchmarks/prior.py > src/dimorph/inference/prior/grammar.json
"""

from __future__ import annotations

import itertools
import json
import re
from collections import Counter, defaultdict
from pathlib import Path

from dimorph import Formula
from dimorph.formula.algebra.simplify import simplify
from dimorph.inference.prior.grammar import derive


def counts() -> dict[str, dict[str, int]]:
    seen: dict[str, Counter[str]] = defaultdict(Counter)
    fitted = (f"{0.1371 + 0.0113 * k:.4f}1" for k in itertools.count())
    for line in Path(__file__).with_name("laws").joinpath("textbook.txt").read_text().splitlines():
        if text := re.sub(r"\bk\b", lambda _: next(fitted), line.partition("#")[0]).strip():
            formula = Formula.parse(text)
            count = len(formula.variables)
            choices, _, _ = derive(simplify(formula.tree, positive=range(count)), count)
            for context, outcome in choices:
                for length in range(1, len(context) + 1):
                    seen[" ".join(context[:length])][outcome] += 1
    return {context: dict(sorted(own.items())) for context, own in sorted(seen.items())}


if __name__ == "__main__":
    lines = (f" {json.dumps(context)}: {json.dumps(own)}" for context, own in counts().items())
    print("{\n" + ",\n".join(lines) + "\n}")
