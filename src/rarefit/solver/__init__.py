"""The batched solver: many logistic problems over one design matrix, solved together."""

from rarefit.solver.design import Design, open_design
from rarefit.solver.driver import Solver
from rarefit.solver.problems import Outcomes, Problems

__all__ = ["Design", "Outcomes", "Problems", "Solver", "open_design"]
