"""Learning beyond one count: structure search, EM and Markov networks."""

from bncount.learn.climbing import hill_climb
from bncount.learn.em import EMResult, fit_em
from bncount.learn.families import score_families
from bncount.learn.markov import fit_markov
from bncount.learn.trees import chow_liu, tan

__all__ = ["EMResult", "chow_liu", "fit_em", "fit_markov", "hill_climb", "score_families", "tan"]
