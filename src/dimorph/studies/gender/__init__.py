"""Does gender help gene expression programming, and why? After Kasten, Fahr and Klein."""

from dimorph.studies.gender.cells import Cell, Outcome, run_cells
from dimorph.studies.gender.measures import summarize
from dimorph.studies.gender.problems import Problem, named_problem, table_problem

__all__ = ["Cell", "Outcome", "Problem", "named_problem", "run_cells", "summarize", "table_problem"]
