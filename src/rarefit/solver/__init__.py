"""The batched solver: many logistic problems over one design matrix, solved together."""

from rarefit.solver.descent import Solver
from rarefit.solver.design import Design, open_design
from rarefit.solver.problems import Problems, Targets

__all__ = ["Design", "Problems", "Solver", "Targets", "open_design"]
