import json

import numpy as np
import pytest
from scipy import stats

from study.plan.plan import bind
from tests.reference.survey import DESIGNS, STORED, spec_of

BY_R = json.loads(STORED.read_text())


def pairs(number, **method):
    """Our answer and R's, for each coefficient and mean. A regression's mean is `svymean` if no outcome is missing."""
    plan, expected = bind(spec_of(number, **method)), BY_R[number]
    setting = plan.bound_cell(plan.cells[0])
    drawn = setting.sample(np.array([0]))
    for name in plan.methods:
        asked = {each: setting.estimands[each] for each in plan.estimands_of(name)}
        for estimand, found in setting.method(name).answer(setting.block(drawn, name, asked), asked).estimates.items():
            if "_" in estimand:
                own = expected[name]
                yield found, {"estimate": own["estimate"][estimand[-1]], "sd": own["se"][estimand[-1]], "df": own["df"]}
            elif name in ("mean", "share") or not DESIGNS[number][4]:
                yield found, {"estimate": expected[estimand]["estimate"], "sd": expected[estimand]["se"]}


@pytest.mark.parametrize("number", range(len(DESIGNS)))
def test_maximum_likelihood_equals_svymean_svyglm_and_svyolr(number):
    for found, expected in pairs(number, engine="mle"):
        assert {name: found[name].item() for name in expected} == pytest.approx(expected, rel=2e-4)


@pytest.mark.parametrize("number", [2, 4, 9])
def test_a_weighted_posterior_has_their_errors_and_students_limits(number):
    """A posterior's SD is not quite the inverse curvature: they differ by terms in 1 / n."""
    for found, expected in pairs(number, draws=16_000):
        assert found["sd"].item() == pytest.approx(expected["sd"], rel=0.025)
        assert found["estimate"].item() == pytest.approx(expected["estimate"], abs=0.1 * expected["sd"])
        if "df" in expected:
            width = 2 * stats.t.ppf(0.975, expected["df"]) * expected["sd"]
            assert (found["upper"] - found["lower"]).item() == pytest.approx(width, rel=0.035)
