"""The sweep's calls that read no rows."""

import importlib
import pickle

from numpy.testing import assert_allclose, assert_equal
from sweep_registry import Race, case, plain

import bncount as bn


def _suits_pyagrum(job):
    """It takes time in the square of the nodes, and of a variable's states."""
    return job.most_states < 1000 and len(job.graph.nodes) < 1100


plain("Counts +", "model", lambda form: form.fitted.counts + form.fitted.counts)
plain("Counts -", "model", lambda form: form.fitted.counts - form.fitted.counts)
plain("Counts *", "model", lambda form: form.fitted.counts * 0.5)
plain("Counts.score", "model", lambda form: form.fitted.counts.score(bn.BDeu(1)))
plain("Model ==", "model", lambda form: form.fitted == form.fitted)
plain(
    "Model()",
    "model",
    lambda form: bn.Model(form.graph, form.model.states, form.job.network.tables),
)
plain("repr", "model", lambda form: (repr(form.fitted), form.fitted._repr_html_()))
plain("pickle", "model", lambda form: pickle.loads(pickle.dumps(form.fitted)))
plain("unseen, each", "model", lambda form: [*map(form.fitted.unseen, form.graph.nodes)])
plain("Table.to_pandas", "model", lambda form: form.model[form.graph.nodes[-1]].to_pandas())
plain("interval, each", "model", lambda form: [*map(form.fitted.interval, form.graph.nodes)])
plain("estimate, Shrink", "model", lambda form: bn.estimate(form.fitted.counts, prior=bn.Shrink()))
plain("drift", "model", lambda form: bn.drift(form.fitted.counts, form.fitted.counts))
plain("rename", "model", lambda form: form.fitted.rename({form.graph.nodes[0]: "renamed"}))
plain("do", "model", lambda form: form.model.do(form.evidence))
plain("probability", "model", lambda form: form.model.probability(form.evidence, log=True))
plain("most_probable", "model", lambda form: form.model.most_probable(form.evidence))
plain("Graph.blanket, each", "model", lambda form: [*map(form.graph.blanket, form.graph.nodes)])
plain("Graph.pattern and back", "model", lambda form: form.graph.pattern().to_graph())
plain("Pattern.distance", "model", lambda form: form.graph.pattern().distance(form.graph))


@case("Graph()", "model")
def graph(form):
    def prepare():
        import networkx

        return lambda: networkx.is_directed_acyclic_graph(networkx.DiGraph(form.graph.edges))

    def check(graph, is_acyclic):
        assert is_acyclic and graph.edges

    return Race(lambda: bn.Graph(form.graph.edges), "networkx", prepare, check)


@case("Graph.separated", "model")
def separated(form):
    x, *between, y = form.graph.nodes
    given = between[::5]

    def prepare():
        import networkx

        theirs = form.graph.to_networkx()
        return lambda: networkx.is_d_separator(theirs, x, y, set(given))

    return Race(lambda: form.graph.separated(x, y, given), "networkx", prepare, assert_equal)


@case("estimate", "model")
def estimate(form):
    counts = form.fitted.counts
    tables = {node: counts[node].values for node in form.graph.nodes}

    def check(model, theirs):
        for node, table in theirs.items():
            assert_allclose(model[node].values, table)

    return Race(
        lambda: bn.estimate(counts, prior=1),
        "NumPy",
        lambda: lambda: bn.reference.estimate(tables, 1),
        check,
    )


@case("query", "model")
def query(form):
    job, model = form.job, form.model
    *observed, target = job.graph.nodes[:: max(len(job.graph.nodes) // 4, 2)]
    codes = {node: int(job.codes[node][0]) for node in observed}
    evidence = {node: form.spell(code) for node, code in codes.items()}

    def prepare():
        import pyagrum
        from inference_speed import pyagrum_engine

        engine = pyagrum_engine(model, pyagrum.VariableElimination)
        return lambda: (engine(target, {}), engine(target, codes))[1]

    def ours():  # two in turn, since the peer remembers its last answer
        return (model.query(target), model.query(target, evidence=evidence))[1]

    return Race(ours, "pyAgrum", prepare, assert_allclose) if _suits_pyagrum(job) else ours


@case("marginals", "model")
def marginals(form):
    model, evidence = form.model, form.evidence

    def prepare():
        import pyagrum

        from bncount.interop import to_pyagrum

        network = to_pyagrum(model)
        engine = pyagrum.LazyPropagation(network)
        engine.setNumberOfThreads(1)

        def posteriors():
            engine.setEvidence(evidence)
            return {node: engine.posterior(node).toarray() for node in network.names()}

        return posteriors

    def check(ours, theirs):
        for node, table in ours.items():
            assert_allclose(table.values, theirs[node], atol=1e-12)

    def ours():
        return model.marginals(evidence)

    return Race(ours, "pyAgrum", prepare, check) if _suits_pyagrum(form.job) else ours


def _files(suffix):
    def saving(form):
        model, path = form.model, form.job.folder / f"saved{suffix}"
        return lambda: bn.save(model, path)

    def loading(form):
        path = form.job.file(f"model{suffix}", lambda path: bn.save(form.model, path))

        def ours():
            return bn.load(path)

        def prepare():
            import pyagrum

            return lambda: pyagrum.loadBN(str(path))

        def check(model, network):
            import load_speed

            load_speed.check(load_speed.from_pyagrum(network), model)

        has_peer = suffix in (".bif", ".net", ".bifxml") and _suits_pyagrum(form.job)
        return Race(ours, "pyAgrum", prepare, check) if has_peer else ours

    case(f"save {suffix}", "model")(saving)
    case(f"load {suffix}", "model")(loading)


for suffix in ".npz", ".bif", ".bifxml", ".net", ".xdsl", ".dsc", ".uai":
    _files(suffix)


def _interop(package):
    def there_and_back(form):
        from bncount import interop

        importlib.import_module({"pgmpy": "pgmpy.models"}.get(package, package))
        model = form.model
        there, back = (getattr(interop, f"{way}_{package}") for way in ("to", "from"))
        suits = package == "pgmpy" or _suits_pyagrum(form.job)
        return (lambda: back(there(model))) if suits else None

    case(f"to and from {package}", "model")(there_and_back)


_interop("pgmpy")
_interop("pyagrum")


@case("plot.network", "model")
def plot_network(form):
    from bncount import plot

    path = form.job.folder / "network.png"
    return (lambda: plot.network(form.graph, path)) if len(form.graph.nodes) <= 100 else None


@case("plot.table", "model")
def plot_table(form):
    from bncount import plot

    path = form.job.folder / "table.png"
    return lambda: plot.table(form.model, form.graph.nodes[-1], path)


@case("plot.posteriors", "model")
def plot_posteriors(form):
    from bncount import plot

    path = form.job.folder / "posteriors.png"
    suits = len(form.graph.nodes) <= 100
    return (lambda: plot.posteriors(form.model, form.evidence, path)) if suits else None
