"""A key changes when the numbers stored under it would, and only then."""

import collections
import functools
import sys
import threading
import types

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from study.plan.plan import bind
from study.spec.fingerprint import fingerprint
from tests.plan.studies import LINE, edited

BASE = edited(
    LINE,
    parameters={"b": 0.5, "scale": 2, "idle": 1},
    variables__Z="bernoulli(0.5)",
    selection={"keen": {"weight": "logistic(Y)"}},
    methods__bayes={"formula": "Y ~ X", "priors": {"b": "normal(0, scale)"}},
    methods__wide={"formula": "Y ~ X + Z", "engine": "mle"},
)
ALL = {"ols", "bayes", "wide"}


def outcome(spec):
    plan = bind(spec)
    cell = plan.cell(n=30)
    answers = plan.compute(cell, ALL, np.arange(3))
    numbers = {m: np.hstack([answers[m].estimates["slope"][f] for f in ("estimate", "lower")]) for m in ALL}
    return {m: plan.key(cell, m, "slope") for m in ALL}, numbers


@pytest.mark.parametrize(
    ("change", "recomputed"),
    [
        ({"title": "Other", "labels__X": "Dose", "replications": 7, "timeout": 5}, set()),
        ({"variables": dict(reversed(BASE["variables"].items()))}, set()),
        ({"variables__Y": "normal( (b * X),1.0 )", "parameters__scale": 2.0, "grid__n": [30.0]}, set()),
        ({"methods__ols__formula": "Y~1+X", "methods__ols__family": "gaussian", "methods__ols__se": "model"}, set()),
        ({"methods__bayes__priors__b": "normal(0, 2)"}, set()),
        ({"parameters__b": "1 / 2", "parameters__idle": 9}, set()),
        ({"selection": {"renamed": {"weight": "logistic( Y )"}, "random": {}}, "grid__n": [10, 30]}, set()),
        ({"grid__b": [0.5, 1]}, set()),
        ({"estimands__level": {"mean": "Y"}, "methods__more": {"formula": "Y ~ 1"}}, set()),
        ({"estimands__slope__truth": 0.4}, set()),
        ({"variables__W": "normal(Y, 1)"}, set()),
        ({"parameters__scale": 0.1}, {"bayes"}),
        ({"methods__bayes__estimate": "mean"}, {"bayes"}),
        ({"methods__bayes__draws": 8000}, {"bayes"}),
        ({"methods__ols__se": "robust"}, {"ols"}),
        ({"methods__ols__weights": "design"}, {"ols"}),
        ({"variables__Z": "bernoulli(0.3)"}, {"wide"}),
        ({"observed__Z": "X < 1"}, {"wide"}),
        ({"variables__X": "normal(0, 2)"}, ALL),
        ({"parameters__b": 0.6}, ALL),
        ({"variables__W": "normal(idle, 1)"}, ALL),
        ({"selection__keen__weight": "logistic(2*Y)"}, ALL),
        ({"population__size": 5000}, ALL),
        ({"seed": 6}, ALL),
        ({"level": 0.9}, ALL),
    ],
)
def test_keys_follow_the_numbers(change, recomputed):
    (keys, numbers), (new_keys, new_numbers) = outcome(BASE), outcome(edited(BASE, **change))
    assert {m for m in ALL if not np.array_equal(numbers[m], new_numbers[m])} == recomputed
    assert {m for m in ALL if keys[m] != new_keys[m]} == recomputed


def test_a_parameter_of_a_prior_leaves_the_data_alone():
    plan = bind(edited(BASE, grid__scale=[0.1, 10]))
    assert plan.simulate(plan.cells[0], 3).equals(plan.simulate(plan.cells[1], 3))
    assert plan.key(plan.cells[0], "ols") == plan.key(plan.cells[1], "ols")


def test_a_truth_is_keyed_by_the_process_alone():
    spec = edited(BASE, estimands__level={"mean": "Y", "at": {"X": 2}}, grid={"n": [10, 30], "b": [0.5, 1]})
    plan = bind(spec)
    assert [plan.truth(cell, "level").value[0] for cell in plan.cells] == [1, 2, 1, 2]
    assert len({plan.truth_key(cell, "level") for cell in plan.cells}) == 2


def test_a_truth_that_varies_is_part_of_the_estimates_key():
    drawn = edited(LINE, parameters__b={"draw": "normal(0, 1)"})
    plans = [bind(drawn), bind(edited(drawn, estimands__slope__truth="2*b"))]
    assert len({plan.key(plan.cells[0], "ols") for plan in plans}) == 1
    assert len({plan.key(plan.cells[0], "ols", "slope") for plan in plans}) == 2


CODE = '''"""Methods."""
import time
import numpy as np
from shrinking import shrink

OFFSET = 0.0
TABLE = np.loadtxt(__file__.replace("mine.py", "table.txt"))
with open(__file__.replace("mine.py", "shift.txt")) as file:
    SHIFTS = {"first": float(file.read())}
LOADED = time.time()
PATHS = [__file__]

def centre(y):
    return y.mean() + OFFSET + TABLE[0] + SHIFTS["first"] + 0 * LOADED * len(PATHS)

def mine(data):
    """The mean."""
    return {"slope": {"estimate": shrink(centre(data.Y))}}

def other(data):
    return 1
'''


@pytest.mark.parametrize(
    ("file", "old", "new", "changes"),
    [
        ("mine.py", "The mean.", "An average.", False),
        ("mine.py", "def mine(data):", "# A note\n\ndef mine( data ):", False),
        ("mine.py", "return 1", "return 2\nif __name__ == '__main__':\n    print(other(0))", False),
        ("mine.py", "y.mean()", "y.median()", True),
        ("mine.py", "OFFSET = 0.0", "OFFSET = 0.5", True),
        ("mine.py", "def other", "TABLE[0] = 3\ndef other", True),
        ("shrinking.py", "0.9", "0.8", True),
        ("shrinking.py", "0.9", "0.9  # a little", False),
        ("table.txt", "1", "2", True),
        ("shift.txt", "1", "2", True),
    ],
)
def test_a_functions_key_follows_what_it_reaches(tmp_path, file, old, new, changes):
    files = {"mine.py": CODE, "shrinking.py": "def shrink(x):\n    return x * 0.9\n", "table.txt": "1 5"}
    files["shift.txt"], found = "1", []
    for texts in (files, files | {file: files[file].replace(old, new)}):
        for name, text in texts.items():
            (tmp_path / name).write_text(text)
        plan = bind(edited(LINE, methods={"mine": {"function": f"{tmp_path}/mine.py:mine"}}))
        answers = plan.compute(plan.cells[0], ["mine"], [0], strict=True)["mine"]
        found.append((plan.key(plan.cells[0], "mine"), answers.estimates["slope"]["estimate"].item()))
    assert [before != after for before, after in zip(*found, strict=True)] == [changes, changes]


def test_a_notebooks_function_is_keyed_by_its_code_and_the_values_that_it_reads():
    def key(source, **options):
        names = {"__name__": "__main__"}
        exec(source, names)
        plan = bind(edited(LINE, methods={"mine": {"function": names["f"], "options": options}}))
        return plan.key(plan.cells[0], "mine")

    source = "import numpy as np\nA = np.ones(3)\ndef g(x): return x + A[0]\ndef f(data, k=1): return g(k)"
    assert key(source) == key(f"\n\nunused = 1  # moved\n{source}")
    assert key(source.replace("g(k)", "data.Y")) == key(source.replace("g(k)", "data.Y") + "\nY = 1")
    changed = [source.replace("ones", "zeros"), source.replace("x +", "x -"), source.replace("k=1", "k=2")]
    assert len({key(source), key(source, k=3), key(source, k=np.arange(2)), *map(key, changed)}) == 6


def key_and_estimate(method):
    plan = bind(edited(LINE, methods={"mine": method}))
    answers = plan.compute(plan.cells[0], ["mine"], [0], strict=True)["mine"]
    return plan.key(plan.cells[0], "mine"), answers.estimates["slope"]["estimate"].item()


@pytest.mark.parametrize(
    "top",
    [
        "from beside import VALUES\nVALUE = VALUES[0]",
        "import sys\nsys.path.insert(0, FOLDER)\nfrom far_off import get\nVALUE = get()",
        "import sys\nsys.path.insert(0, FOLDER)\nimport far_off\nVALUE = far_off.get()",
    ],
)
def test_a_functions_key_follows_values_from_outside_its_file(tmp_path, monkeypatch, top):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (far := tmp_path / "far").mkdir()
    head = f"PATH, FOLDER = {str(tmp_path / 'value.txt')!r}, {str(far)!r}\n"
    (tmp_path / "beside.py").write_text(f"{head}VALUES = [float(open(PATH).read())]")
    (tmp_path / "mine.py").write_text(f"{head}{top}\ndef mine(data):\n    return {{'slope': {{'estimate': VALUE}}}}")
    (far / "far_off.py").write_text("from farther_off import get as inner\ndef get():\n    return inner()")
    found = []
    for value in (1, 1, 2):
        (tmp_path / "value.txt").write_text(str(value))
        (far / "farther_off.py").write_text(f"def get():\n    return {value}  # {len(found)}")
        found.append(key_and_estimate({"function": f"{tmp_path}/mine.py:mine"}))
        for name in ("far_off", "farther_off"):
            sys.modules.pop(name, None)
    keys, estimates = zip(*found, strict=True)
    assert estimates == (1, 1, 2)
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize(
    ("top", "changes"),
    [
        ("C = float(os.environ['TEST_CUT'])", True),
        ("C = np.float32(os.environ['TEST_CUT'])", True),
        ("C = types.SimpleNamespace(cut=os.environ['TEST_CUT'])", True),
        ("C = {'cut': os.environ['TEST_CUT'], 'out': __file__, 'log': logging.getLogger()}", True),
        ("C = configparser.ConfigParser()\nC['a'] = {'cut': os.environ['TEST_CUT']}", True),
        ("@dataclasses.dataclass\nclass Own:\n  cut: str\nC = Own(os.environ['TEST_CUT'])", True),
        ("C = configparser.ConfigParser()\nC.read_string(f'[a]\\nb = {os.environ[\"TEST_CUT\"]}% off')", True),
        ("C = {'cut': float(os.environ['TEST_CUT']), 'began': time.time(), 'at': time.ctime()}", True),
        ("C = ' + '.join('abc'[:: {'1': 1, '2': -1}[os.environ['TEST_CUT']]])", False),
        ("C = np.empty(3)\nC[:] = time.time()", False),
        ("C = '/data/' + os.environ['TEST_CUT']", False),
        ("C = {'began': time.time()}", False),
        ("C = {}\nC['began'] = time.perf_counter()", False),
        ("def stamp():\n  return time.time_ns()\nfirst = stamp()\nC = [f'log{first}']", False),
    ],
)
def test_a_functions_key_follows_the_settings_that_its_file_loads(tmp_path, monkeypatch, top, changes):
    head = "import configparser, dataclasses, logging, os, time, types\nimport numpy as np\n"
    (tmp_path / "mine.py").write_text(f"{head}{top}\ndef mine(data):\n  return {{'slope': {{'estimate': C is None}}}}")
    keys = []
    for cut in "112":
        monkeypatch.setenv("TEST_CUT", cut)
        plan = bind(edited(LINE, methods={"mine": {"function": f"{tmp_path}/mine.py:mine"}}))
        keys.append(plan.key(plan.cells[0], "mine"))
    assert (keys[0] != keys[1], keys[1] != keys[2]) == (False, changes)


def test_an_option_of_1_is_not_one_of_1_point_0():
    def mine(data, rows):
        """A count or a share, as in scikit-learn."""
        return {"slope": {"estimate": rows if isinstance(rows, int) else rows * len(data)}}

    count, share = (key_and_estimate({"function": mine, "options": {"rows": rows}}) for rows in (1, 1.0))
    assert (count[1], share[1]) == (1, 30)
    assert count[0] != share[0]


def test_a_function_that_takes_its_columns_by_position_is_keyed_by_their_order():
    def first(data):
        return {"slope": {"estimate": data.iloc[0, 0]}}

    found = []
    for names in ("XY", "YX"):
        variables = {name: LINE["variables"][name] for name in names}
        plan = bind(edited(LINE, variables=variables, methods={"mine": {"function": first}}))
        estimate = plan.compute(plan.cells[0], ["mine"], [0])["mine"].estimates["slope"]["estimate"].item()
        assert estimate == plan.simulate(plan.cells[0], 0)[names[0]][0]
        found.append(plan.key(plan.cells[0], "mine"))
    assert found[0] != found[1]


def test_the_order_of_options_is_either_keyed_or_unseen():
    def mine(data, options, parameters):
        assert list(parameters) == ["b", "n"]
        first = next(iter(options.values()))
        return {"slope": {"estimate": next(iter(first.values()))}}

    tables = [{"a": {"x": 1, "y": 2}, "z": {"x": 3}}, {"z": {"x": 3}, "a": {"x": 1, "y": 2}}]
    tables.append({"a": {"y": 2, "x": 1}, "z": {"x": 3}})
    keys, estimates = zip(*(key_and_estimate({"function": mine, "options": each}) for each in tables), strict=True)
    assert estimates == (1, 1, 2)
    assert keys[0] == keys[1] != keys[2]


class Slots:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


def local_class(value):
    class Local:
        @staticmethod
        def get():
            return value

    return Local


@pytest.mark.parametrize(
    "option",
    [
        lambda k: collections.OrderedDict(link=lambda: 0, k=k),
        lambda k: types.SimpleNamespace(lock=threading.Lock(), k=k),
        lambda k: types.MappingProxyType({"k": k}),
        lambda k: functools.partial(lambda x, k: x, k=k),
        lambda k: np.vectorize(lambda x: x * k),
        lambda k: np.array([lambda: k], object),
        lambda k: stats.norm(k).cdf,
        lambda k: pd.DataFrame({"town": ["a", "b"], "f": [k, len]}),
        lambda k: Slots(lambda: k),
        lambda k: local_class(k)(),
    ],
)
def test_an_option_is_keyed_by_what_it_holds_even_if_it_cannot_be_pickled(option):
    assert fingerprint(option(2)) == fingerprint(option(2)) != fingerprint(option(3))


def test_the_state_of_a_notebooks_generator_is_no_part_of_a_key():
    source = np.random.default_rng(1)

    def mine(data):
        return source.random()

    before = fingerprint(mine)
    source.random()
    assert fingerprint(mine) == before
