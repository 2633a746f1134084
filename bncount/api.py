"""The names that `import bncount` gives."""

from bncount import kernels, reference
from bncount.core.errors import DataError, DataWarning
from bncount.core.graph import Graph
from bncount.core.table import Table
from bncount.counting import count
from bncount.counts import Counts
from bncount.data.csv import scan_csv
from bncount.data.dataset import Dataset
from bncount.data.encode import encode
from bncount.formats import load, save
from bncount.learn import EMResult, chow_liu, fit_em, fit_markov, hill_climb, score_families, tan
from bncount.markov import MarkovNetwork
from bncount.model import Model, estimate, fit
from bncount.priors import BDeu

__all__ = [
    "BDeu",
    "Counts",
    "DataError",
    "DataWarning",
    "Dataset",
    "EMResult",
    "Graph",
    "MarkovNetwork",
    "Model",
    "Table",
    "chow_liu",
    "count",
    "encode",
    "estimate",
    "fit",
    "fit_em",
    "fit_markov",
    "hill_climb",
    "kernels",
    "load",
    "reference",
    "save",
    "scan_csv",
    "score_families",
    "tan",
]
