"""UAI, DSC, noisy-max nodes, and formats that are refused by name."""

import itertools
import math
import random
import shutil
import string
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_models import assert_identical, models, plain_model, random_model

import bncount as bn
from bncount.cli import main
from bncount.interop import to_pgmpy, to_pyagrum


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


def saved(model, folder, suffix):
    bn.save(model, path := folder / f"model{suffix}")
    return path


def loaded(text, folder, suffix):
    (path := folder / f"given{suffix}").write_text(text, "utf-8", "surrogateescape")
    return bn.load(path)


def assert_same_tables(found, model, names, tolerance=1e-6):
    """`names` has the model's name for each of `found`'s nodes."""
    name = dict(zip(found.states, names, strict=True))
    for node in found.states:
        axes = [name[each] for each in found[node].names]
        table = model[name[node]]
        values = table.values.transpose([table.names.index(each) for each in axes])
        np.testing.assert_allclose(found[node].values, values, atol=tolerance)


# P(c=0 | a, b) is 0.ab, with the digits counted from 1.
ABC = """BAYES 3  2 3 2  3  1 0  1 1  3 0 1 2
2 0.5 0.5
3 0.2 0.3 0.5
12 .11 .89 .12 .88 .13 .87 .21 .79 .22 .78 .23 .77
"""
CHANCES = [[0.11, 0.12, 0.13], [0.21, 0.22, 0.23]]


def test_in_uai_the_last_variable_varies_fastest(folder):
    model = loaded(f"c a note\n# another\n{ABC}", folder, ".uai")
    assert model.states == {"var_0": ("0", "1"), "var_1": ("0", "1", "2"), "var_2": ("0", "1")}
    assert model["var_2"].values[..., 0].tolist() == CHANCES
    written = saved(model, folder, ".uai").read_text().split()
    assert list(map(float, written[1:])) == list(map(float, ABC.split()[1:]))


def test_a_markov_network_is_the_product_of_its_tables(folder):
    text = "MARKOV 3  2 3 4  3  2 1 0  0  2 0 1   6 1 2 3 4 5 6  1 10  6 1 1 1 1 1 2"
    network = loaded(text, folder, ".uai")
    assert network["var_0", "var_1"].values.tolist() == [[10, 30, 50], [20, 40, 120]]
    assert network.log_partition == pytest.approx(math.log(270 * 4))
    path = saved(network, folder, ".uai.gz")
    assert bn.load(path) == network
    assert saved(network, folder, ".uai").read_text().startswith("MARKOV\n3\n2 3 4\n2\n2 1 0\n")
    assert main(["convert", str(path), str(folder / "m.npz")]) == 0
    assert bn.load(folder / "m.npz") == network
    assert main(["convert", str(path), str(folder / "m.bif")]) == 1


_texts = st.text(max_size=3) | st.sampled_from(["var_0", "var_1", "0", "1", "#", "a\nb", "(0, 5]"])


@settings(max_examples=30)
@given(models(_texts, _texts) | models(st.sampled_from("abc"), _texts))
def test_round_trips_are_exact_or_refused(folder, model):
    network = bn.MarkovNetwork([model[node] for node in model.states])
    for each, suffix in (model, ".uai"), (network, ".uai"), (model, ".dsc"):
        try:
            back = bn.load(saved(each, folder, suffix))
        except bn.DataError as error:
            assert "cannot hold" in str(error) and "model.rename(" in str(error)
            assert suffix == ".dsc" or "\\x00" in str(error)
        else:
            assert (back, dict(back.states)) == (each, dict(each.states))


def test_what_pyagrum_writes_as_uai_is_read_right(folder):
    gum = pytest.importorskip("pyagrum")
    path = folder / "theirs.uai"
    for model in map(plain_model, range(6)):
        gum.saveBN(network := to_pyagrum(model), str(path))
        assert_same_tables(bn.load(path), model, [network.variable(v).name() for v in range(5)])
    with pytest.warns(bn.DataWarning, match="aGrUM.*read in the standard order"):
        loaded(path.read_text().replace("   #", " #"), folder, ".uai")
    field = gum.fastMRF("a[2]--b[3];c[4]--b--d[2];d--e[3]--a--c")
    gum.saveMRF(field, str(path))
    network = bn.load(path)
    for clique in network.cliques:
        names = [field.variable(int(name[4:])).name() for name in clique]
        for codes, value in np.ndenumerate(network[clique].values):
            setting = dict(zip(names, codes, strict=True))
            assert value == pytest.approx(field.factor(set(names))[setting], abs=1e-5)


def test_uai_to_and_from_pgmpy(folder):
    readwrite = pytest.importorskip("pgmpy.readwrite")
    for model in map(plain_model, range(4)):
        text = str(readwrite.UAIWriter(to_pgmpy(model)))
        with pytest.warns(bn.DataWarning, match="as pgmpy writes"):
            found = loaded(text, folder, ".uai")
        assert_same_tables(found, model, sorted(model.states, key=lambda n: len(model.states[n])))
    network = bn.MarkovNetwork([model[node] for node in model.states])
    theirs = readwrite.UAIReader(str(saved(network, folder, ".uai"))).get_model()
    for factor, table in zip(theirs.get_factors(), network.potentials, strict=True):
        assert factor.variables == [f"var_{network.nodes.index(name)}" for name in table.names]
        assert factor.values.tolist() == table.values.tolist()
    back = loaded(str(readwrite.UAIWriter(theirs)), folder, ".uai")
    assert back.log_partition == pytest.approx(network.log_partition, abs=1e-12)


DSC = """belief network "a { b"
node a { name : "A; }"; type : discrete [ 2 ] = { "x", "very y" }; position : (1, 2); }
node b { type: discrete[3] choice of ["0", "]", "2"]; }  // as MSBN spells it
node c { type : discrete[2] = { "u", "v" }; }
probability ( a ) { 0.5, 0.5; }
probability (b) { default : 0.2, 0.3, 0.5; }
probability ( c | a, b ) {
(0, 0) : .11, .89; (1, 0) : .21, .79; (0, 1) : .12, .88;
(1, 1) : .22, .78; (0, 2) : .13, .87; (1, 2) : .23, .77; }
"""


def test_dsc_rows_go_by_position_or_else_in_genies_order(folder):
    model = loaded(DSC, folder, ".dsc")
    assert model.states == {"a": ("x", "very y"), "b": ("0", "]", "2"), "c": ("u", "v")}
    assert model["c"].values[..., 0].tolist() == CHANCES
    rows = "".join(f"(0, 0, 0) : {p}, {1 - p:.2f}\n;" for p in np.ravel(CHANCES))
    assert_identical(loaded(f"{DSC[: DSC.index('(0, 0)')]}{rows}}}", folder, ".dsc"), model)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="it needs R with bnlearn")
def test_r_reads_and_writes_dsc(folder):
    held = []
    marks = enumerate([*string.punctuation, " ", "é", "(0, 5]", "probability"])
    for label in (
        text for i, mark in marks for text in (f"{mark}{i}", f"{i}{mark}", f"a{mark}{i}")
    ):
        try:
            saved(random_model(0, {"X": [label]}), folder, ".dsc")
            held.append(label)
        except bn.DataError:
            pass
    code = """if (!requireNamespace("bnlearn")) quit(status = 77)
        paths <- commandArgs(TRUE); fitted <- bnlearn::read.dsc(paths[1])
        bnlearn::write.dsc(paths[2], fitted); writeLines(dimnames(fitted$X$prob)[[1]])
        bnlearn::write.dot(paths[3], fitted)"""
    states = {"X": held, "node": [*"ab"], "type": ["node b", "type", "c"], "X2": [*"de"]}
    model = random_model(1, states)
    paths = [saved(model, folder, ".dsc"), folder / "r.dsc", folder / "r.dot"]
    done = subprocess.run(["Rscript", "-e", code, *paths], capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("it needs R with bnlearn")
    assert done.stdout.splitlines() == held, done.stderr
    assert_same_tables(bn.load(paths[1]), model, model.states)
    assert bn.load(paths[2]) == model.graph


def noisy_max(orders, rows):
    def states(size):
        return "".join(f'<state id="s{i}"/>' for i in range(size))

    def spelled(values):
        return " ".join(map(str, values))

    causes = [
        f'<cpt id="p{i}">{states(len(order))}<probabilities>1{" 0" * (len(order) - 1)}'
        "</probabilities></cpt>"
        for i, order in enumerate(orders)
    ]
    return f"""<smile><nodes>{"".join(causes)}<noisymax id="y">{states(len(rows[0]))}
        <parents>{spelled(f"p{i}" for i in range(len(orders)))}</parents>
        <strengths>{spelled(itertools.chain(*orders))}</strengths>
        <parameters>{spelled(itertools.chain(*rows))}</parameters></noisymax></nodes></smile>"""


NOISY_OR = noisy_max([[0, 1], [1, 0]], [[0.8, 0.2], [0, 1], [0.5, 0.5], [0, 1], [0.1, 0.9]])


def test_noisy_or(folder):
    absent = loaded(NOISY_OR, folder, ".xdsl")["y"].values[..., 1]
    np.testing.assert_allclose(absent, [[0.2 * 0.9, 0.2 * 0.5 * 0.9], [0.9, 0.5 * 0.9]])
    rare = noisy_max([[0, 1]], [[1e-30, 1], [0, 1], [1e-30, 1]])
    assert loaded(rare, folder, ".xdsl")["y"].values[:, 0].tolist() == [2e-30, 1e-30]


@given(st.lists(st.integers(1, 3), max_size=3), st.integers(2, 4), st.integers(0, 99))
def test_noisy_max_is_the_strongest_of_independent_effects(folder, sizes, width, seed):
    rng = np.random.default_rng(seed)
    orders = [rng.permutation(size).tolist() for size in sizes]
    effects = [[*rng.dirichlet([1] * width, size - 1), np.eye(width)[-1]] for size in sizes]
    leak, expected = rng.dirichlet([1] * width), np.zeros([*sizes, width])
    for setting in np.ndindex(*sizes):
        rows = [own[order.index(s)] for own, order, s in zip(effects, orders, setting, strict=True)]
        for draws in np.ndindex(*[width] * (len(sizes) + 1)):
            chances = (row[draw] for row, draw in zip([*rows, leak], draws, strict=True))
            expected[(*setting, min(draws))] += math.prod(chances)
    model = loaded(noisy_max(orders, [*itertools.chain(*effects), leak]), folder, ".xdsl")
    np.testing.assert_allclose(model["y"].values, expected, rtol=1e-12)


def test_the_public_samples(public_data):
    samples = public_data / "more_formats"
    asia = bn.load(samples / "agrumery_asia.uai")
    assert asia.query("var_6").values[0] == pytest.approx(0.4359706)  # dyspnoea
    assert len(bn.load(samples / "pgmpy_grid4x4.uai").cliques) == 40
    assert bn.load(samples / "sophieyou_child.dsc") == bn.load(
        public_data / "networks/child.bif.gz"
    )
    spam = bn.load(samples / "lopatin96_LettersClassifierNet1.xdsl")["spam_RESULT"].values
    assert (spam.ndim, spam[(0,) * 20][1]) == (21, pytest.approx(0.8**21))
    care = bn.load(samples / "tiagoboei_model.xdsl")["tipo_atendimento"]
    assert care.values[1] == pytest.approx(0.7544551844582233)


SOUND = {".uai": ABC, ".dsc": DSC, ".xdsl": NOISY_OR}


@pytest.mark.parametrize(
    ("suffix", "old", "new", "message"),
    [
        (".uai", "BAYES", "@BAYS", "expected BAYES or MARKOV, but found 'BAYS 3"),
        (".uai", "3 0 1 2", "@3 0 1 3", "a variable, from 0 to 2, but found '3'"),
        (".uai", "3 0 1 2", "@3 0 0 2", "hold a repeat"),
        (".uai", "2 3 2 ", "@2 99999999999 2 ", "states of variable 1"),
        (".uai", "2 3 2 ", "@9999999 9999999 2 ", "states in all"),
        (".uai", "2 3 2 ", "@99999 99999 2 ", "over 268,435,456 cells"),
        (".uai", "12 .11", "@11 .11", r"size of the table over \[0, 1, 2\], 12, but found '11'"),
        (".uai", " .77", "@", "expected 12 numbers"),
        (".uai", ".77", ".77\n@1 0 0", "expected the end of the file"),
        (".uai", "0.3", "@0,3", "'0,3' is not a number"),
        (".uai", "0.3", "@0.4", "'var_1' sums to 1.1"),
        (".uai", ".77", '.77\n@# names of 0: ["a", "x"]', "variable 0 and its 2 labels"),
        (".dsc", "(1, 1)", "@(1, 3)", "'3' is not among the states of 'b'"),
        (".dsc", "(1, 1)", "@(1, 0)", "already given"),
        (".dsc", "(1, 1) : .22, .78", "@(1, 1) : .22", "the row has 1 numbers"),
        (".dsc", "[3]", "@[4]", "declares 4 states, but lists 3"),
        (".dsc", "(0, 0)", "@function : max; (0, 0)", "'c' is a noisy-max node"),
        (".xdsl", "0 1 1 0<", "@0 1 1 1<", "must number each parent's states once"),
        (".xdsl", "0 1 1 0<", "@0 1 1 0 2<", "must number each parent's states once"),
        (".xdsl", "0.1 0.9<", "@<", "has 8 parameters, but needs 10"),
        (".xdsl", "0.1 0.9<", "@0.3 0.9<", "not a distribution"),
        (".xdsl", "0.2 0 1", "@0.2 .5 .5", "the last row for 'p0' must end in 1"),
    ],
)
def test_errors_give_the_line_and_cause(folder, suffix, old, new, message):
    assert SOUND[suffix].count(old) == 1
    before, after = SOUND[suffix].replace(old, new).split("@")
    with pytest.raises(bn.DataError, match=f"line {before.count(chr(10)) + 1}: .*{message}"):
        loaded(before + after, folder, suffix)


@pytest.mark.parametrize(
    ("suffix", "text"), [*SOUND.items(), (".uai", ABC.replace("BAYES", "MARKOV"))]
)
def test_a_mangled_file_loads_or_gives_a_data_error(folder, suffix, text):
    rng, refused = random.Random(0), 0
    for _ in range(100):
        start = rng.randrange(len(text))
        junk = rng.choice(["", "0", " 0 ", "-", '"', "\udcff", " nan ", "9" * 40, "{", ";"])
        try:
            loaded(text[:start] + junk + text[start + rng.randrange(4) :], folder, suffix)
        except bn.DataError:
            refused += 1
    assert refused > 25


@pytest.mark.parametrize(
    ("name", "title"),
    [
        ("a.dne", "Netica"),
        ("a.NETA", "Netica"),
        ("a.dsl", "DSL"),
        ("a.oobn.gz", "OOBN"),
        ("a.arff", "ARFF"),
    ],
)
def test_known_formats_are_refused_by_name(folder, name, title, capsys):
    (path := folder / name).write_text("a b\n")
    for call in bn.load, lambda path: bn.save(plain_model(0), path):
        with pytest.raises(bn.DataError, match=title) as caught:
            call(path)
        assert "name" not in str(caught.value).replace(str(path), "")
    assert main(["show", str(path)]) == 1
    assert title in capsys.readouterr().err


def test_arff_is_refused_as_data(folder):
    (path := folder / "rows.arff").write_text("@relation r\n@attribute X {a}\n@data\na\n")
    with pytest.raises(bn.DataError, match="not ARFF"):
        bn.encode(path)
