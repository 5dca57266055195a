"""From a choice of features to a spec whose model is right by construction, with every estimand that it can answer."""

import numpy as np
import pandas as pd

import study
from tests.crossing.features import CATEGORICAL, COMPILED, SECOND

SHARES = [0.5, 0.3, 0.2]  # of the classes H = 0, 1 and 2
QUOTAS = [0.25, 0.35, 0.4]
CUTS = [-0.6, 0.5, 1.6]
RESPONSE = {"bernoulli": [0.4, 0.9], "ordinal": [0.9, 0.4, 0.5, 0.9]}
CONFUSION = {"bernoulli": [[0.95, 0.05], [0.1, 0.9]], "ordinal": (0.88 * np.eye(4) + 0.03).round(2).tolist()}
OTHER_LINKS = {"gaussian": "log", "poisson": "log", "negative_binomial": "log"}
MIDDLE = {
    "gaussian": 1,
    "bernoulli": 0.5,
    "binomial": 3,
    "poisson": 1,
    "negative_binomial": 1,
    "beta": 0.6,
    "ordinal": 2,
}
for table in (RESPONSE, CONFUSION, MIDDLE):
    table |= dict.fromkeys(("adjacent", "sequential", "categorical"), table["ordinal"])
MIDDLE = dict.fromkeys(COMPILED, 1) | MIDDLE
SIZES = {"fixed": 4, "varied": "2 + poisson(2)", "informative": "2 + 3*H", "visits": 3, "slope": 10}
OTHER_UNITS = {"nested": {"within": "site", "count": 3, "rows": 4}, "crossed": {"crossed": "site", "count": 25}}
ROWS, UNITS = 600, 150


def link_of(c):
    if c.family in COMPILED and c.family not in ("student", "sequential"):
        return "logit" if c.family in CATEGORICAL else "log"
    if c.family == "student":
        return "identity" if c.link == "default" else "log"
    default = {"gaussian": "identity", "poisson": "log", "negative_binomial": "log"}.get(c.family, "logit")
    return default if c.link == "default" else OTHER_LINKS.get(c.family, "probit")


def _has_unit_effect(c):
    """A marginal model stays right under a normal effect only with these links. The language has no inverse probit."""
    is_collapsible = link_of(c) in ("identity", "log") or (link_of(c) == "probit" and c.family in CATEGORICAL)
    is_plain = c.family not in COMPILED and c.model not in ("second", "censored")
    return c.units == "group_term" or (c.units == "cluster" and is_collapsible and is_plain)


def _outcome(c):
    eta = "b*Z - 0.1" if c.engine == "grid" else "b*Z + 0.4*X + 0.3*Z*X + 0.25*H - 0.1"
    eta += " + 0.15*visit" * (c.sizes == "visits") + " + _u" * _has_unit_effect(c)
    eta += " + dot(V, [0.2, -0.1])" * (c.model == "vector")
    if c.units == "group_term":
        eta = eta.replace("_u", "_u[1] + _u[2]*X") if c.sizes == "slope" else eta + " + _v" * (c.sizes in OTHER_UNITS)
    link = link_of(c)
    cuts = f"{CUTS} - [0, 0.15, 0.3]*H" if c.model == "cs" else CUTS
    second = "0.2*H" if c.model == "second" else "0"
    if c.family == "ordinal":
        return f"ordinal({eta}, {cuts}, link='{link}'{f', scale={second}' * (c.model == 'second')})"
    if c.family in ("adjacent", "sequential"):
        return f"{c.family}({eta}, {cuts} - 0.5{f', {link!r}' * (c.family == 'sequential')})"
    if c.family == "categorical":
        return f"choice([1, 2, 3, 4], p=softmax([0, {eta}, 0.3*X, -0.4*Z]))"
    if c.family == "bernoulli":
        return f"ordinal({eta}, [0], link='{link}', values=[0, 1])"
    mean = {"identity": f"(1 + {eta})", "log": f"exp(0.6*({eta}))", "logit": f"logistic({eta})"}.get(link)
    mean = mean or f"(1 - exp(-exp(0.6*({eta}) - 0.3)))"
    times, kept = f"exp({second})", f"bernoulli(logistic(0.5 - {second}))"
    return {
        "student": f"student_t(3, {mean}, 0.8*{times})",
        "gamma": f"gamma(2*{times}, 2*{times} / {mean})",
        "lognormal": f"lognormal(log({mean}), 0.6*{times})",
        "weibull": f"weibull(1.5*{times}, {mean})",
        "cox": f"weibull(1.5, {mean}**(-1 / 1.5))",
        "zero_inflated_poisson": f"poisson(4*{mean}) * {kept}",
        "zero_inflated_negative_binomial": f"negative_binomial(6*{mean}, 3) * {kept}",
        "gaussian": f"normal({mean}, 0.8*{times})",
        "binomial": f"binomial(6, {mean})",
        "poisson": f"poisson({mean})",
        "negative_binomial": f"negative_binomial({mean}, 1.5*{times})",
        "beta": f"beta(12*{times}*{mean}, 12*{times}*(1 - {mean}))",
    }[c.family]


def _process(c):
    outer = {"H": f"choice([0, 1, 2], p={SHARES})", "Z": "assign(0.5)" if c.treatment == "assign" else "bernoulli(0.5)"}
    if c.selection == "pairs":
        outer |= {"_K": f"choice({list(range(50))})", "H": "(_K >= 25) + (_K >= 40)"}
    rows = {"X": "normal(0.2*H, 1)" if c.units == "none" else "normal(0.2*H + _c, 0.6)", "Y": _outcome(c)}
    if c.model == "vector":
        rows["V"] = "mvnormal(mean=0.3*X, cor=0.4, size=2)"
    if c.treatment == "recoded":
        rows |= {"Zc": "Z - 0.5", "ZX": "Z*X"}
    if c.extra == "misclassified":
        chances = ", ".join(f"lookup(_Y, {list(column)})" for column in zip(*CONFUSION[c.family], strict=True))
        rows |= {"_Y": rows["Y"], "Y": f"choice({[0, 1] if c.family == 'bernoulli' else [1, 2, 3, 4]}, p=[{chances}])"}
    if c.model == "censored":
        rows |= {"_Y": rows["Y"], "end": "uniform(1.2, 4)", "Y": "minimum(_Y, end)"}
    if c.selection == "case_control":
        rows["_high"] = f"Y > {MIDDLE[c.family]}"
    spec = {"parameters": {"b": {"draw": "uniform(0.3, 0.7)"} if c.extra == "drawn" else 0.5}}
    if c.units == "none":
        return spec | {"variables": outer | rows}
    hidden = {"_c": "normal(0, 0.8)"} | ({"_u": "normal(0, 0.7)"} if _has_unit_effect(c) else {})
    if c.sizes == "slope":
        hidden["_u"] = "mvnormal(sd=[0.7, 0.4], cor=0.3)"
    if c.sizes in OTHER_UNITS:
        other = OTHER_UNITS[c.sizes] | {"variables": {"_v": "normal(0, 0.5)"}}
        rows["X"] += " + _v" * (c.units != "group_term")
        return spec | {"variables": rows, "units": {"site": {"variables": outer | hidden}, "other": other}}
    unit = {"rows": SIZES[c.sizes], "variables": outer | hidden} | ({"index": "visit"} if c.sizes == "visits" else {})
    return spec | {"variables": rows, "units": {"site": unit}}


def _scheme(c):
    """The scheme, and a row's chance of being sampled up to a factor, where an expression gives it."""
    by_outcome = (
        f"lookup(Y, {RESPONSE[c.family]})" if c.family in CATEGORICAL else f"(0.4 + 0.5*(Y > {MIDDLE[c.family]}))"
    )
    weight = {
        "predictor": "(0.25 + 0.7*logistic(2*X))",
        "class": "lookup(H, [0.3, 0.6, 0.9])",
        "outcome": by_outcome,
    }.get(c.selection)
    if weight:
        return {"weight": weight}, weight
    strata, odds = {"by": "H", "shares": QUOTAS}, (np.array(QUOTAS) / SHARES).tolist()
    if c.selection == "strata_and_weight":
        cause = "X - 0.2*H" if c.units == "none" else "_c"  # alike in every stratum
        return strata | {
            "weight": f"0.25 + 0.7*logistic({cause})"
        }, f"lookup(H, {odds}) * (0.25 + 0.7*logistic({cause}))"
    return {
        "random": ({}, "1"),
        "strata": (strata, f"lookup(H, {odds})"),
        "pairs": ({"by": "_K", "shares": [0.02] * 50}, None),
        "case_control": ({"by": "_high", "shares": [0.5, 0.5]}, None),
    }[c.selection]


def _response(c):
    """What goes missing, and its chance of being seen."""
    if c.observed == "not_at_random":
        return "Y", f"lookup(Y, {RESPONSE[c.family]})"
    return {
        "outcome": ("Y", "(0.3 + 0.65*logistic(-2*X))"),
        "class": ("Y", "lookup(H, [0.9, 0.7, 0.5])"),
        "predictor": ("X", "0.8"),
    }.get(c.observed)


def _written(c, terms, link):
    """The formula's model, written out. Its slope of Z is called `slope`."""
    columns = terms.replace("Z*X", "Z + X + Z*X").split(" + ")
    slopes = ["slope", *(f"b{j}" for j in range(1, len(columns)))]
    eta = " + ".join(f"{slope}*{column}" for slope, column in zip(slopes, columns, strict=True))
    priors = dict.fromkeys(slopes, "normal(0, 2.5)")
    if c.family == "ordinal":
        priors |= {f"c{k}": f"normal({k - 1}, 5)" for k in range(3)}
        return {"likelihood": {"Y": f"ordinal({eta}, [c0, c1, c2], link='{link}')"}, "priors": priors}
    inverse = {"identity": "{}", "log": "exp({})", "logit": "logistic({})", "probit": "normal_cdf({})"}
    mean = inverse.get(link, "(1 - exp(-exp({})))").format(f"a + {eta}")
    outcome = {
        "gaussian": f"normal({mean}, s)",
        "bernoulli": f"bernoulli({mean})",
        "binomial": f"binomial(6, {mean})",
        "poisson": f"poisson({mean})",
        "negative_binomial": f"negative_binomial({mean}, s)",
        "beta": f"beta(s*{mean}, s*(1 - {mean}))",
    }[c.family]
    has_second = c.family in ("gaussian", "negative_binomial", "beta")
    priors |= {"a": "normal(0, 2.5)"} | ({"s": "lognormal(1, 2)"} if has_second else {})
    return {"likelihood": {"Y": outcome}, "priors": priors}


def _method(c, chance, shares):
    terms = "Zc + X + ZX + H" if c.treatment == "recoded" else "Z*X + H"
    if c.engine == "grid":
        terms = "Zc" if c.treatment == "recoded" else "Z"
    terms = {"cs": "Z*X + cs(H)", "curve": "Z + Z:X + ns(X, 2) + H"}.get(c.model, terms)
    terms += " + visit" * (c.sizes == "visits") + " + V" * (c.model == "vector")
    if c.units == "group_term":
        terms += f" + ({'X' if c.sizes == 'slope' else 1} | site)" + " + (1 | other)" * (c.sizes in OTHER_UNITS)
    link = "cloglog" if link_of(c) == "probit" and c.family not in CATEGORICAL else link_of(c)
    method = {"formula": f"Y ~ {terms}", "family": c.family, "link": link, "engine": c.engine}
    method |= {"trials": 6} if c.family == "binomial" else {}
    method |= {"censored": "Y == end"} if c.model == "censored" else {}
    if c.model == "second":
        method["formula"] = [method["formula"], f"{SECOND[c.family]} ~ H"]
    if c.model == "written":
        method = _written(c, terms, link) | {"engine": c.engine}
    method |= {} if c.engine == "mle" else {"draws": 400}
    method |= {"se": "robust"} if c.extra == "robust" else {}
    method |= {"se": "cluster(site)"} if c.units == "cluster" and c.weights != "design" else {}
    method |= {"cr2": {"se": "cr2(site)"}, "ml": {"reml": False}}.get(c.extra, {})
    method |= {"recorded": CONFUSION[c.family]} if c.extra == "misclassified" else {}
    if c.weights in ("expression", "response"):
        return method | {"weights": f"1 / ({chance} * {_response(c)[1] if c.weights == 'response' else 1})"}
    return method | {
        "design": {"weights": "design"},
        "margins": {"margins": {"H": shares}},
        "recorded": {"recorded": RESPONSE.get(c.family)},
    }.get(c.weights, {})


def _slope(c):
    name = "slope" if c.model == "written" else "Zc" if c.treatment == "recoded" else "Z"
    return f"2_{name}" if c.family == "categorical" else name


def _estimands(c):
    """Those that the method is right for. A name that ends in "_bound" is one whose error can only be bounded."""
    y = "_Y" if c.extra == "misclassified" or c.model == "censored" else "Y"
    visit = {"visit": 2} if c.sizes == "visits" else {}
    point = {"mean": y, "at": {"Z": 1, "X": [-0.5, 1], "H": 1} | visit | ({"V": 0} if c.model == "vector" else {})}
    found = {"point": point, "log": {"expression": "log(point)"}}
    if link_of(c) == "identity":  # some draws of such a mean may be negative
        found["log"]["expression"] = "log(1 + exp(point))"
    slope = {"coefficient": _slope(c)}
    if c.population == "file_outcome":
        point["truth"] = {"method": "m"}
        found["slope"] = slope | {"truth": {"method": "m"}}
    else:
        scale = 0.6 if link_of(c) == "log" or (link_of(c) == "probit" and c.family not in CATEGORICAL) else 1
        scale /= np.sqrt(1.49) if c.units == "cluster" and _has_unit_effect(c) and link_of(c) == "probit" else 1
        found["slope"] = slope | {"truth": f"{scale} * b"}
    if c.family == "cox":
        return {"slope": found["slope"]}
    if c.units == "group_term":
        found["typical"] = point | {"unit": "typical"}
    is_additive = c.family == "gaussian" and c.extra != "misclassified" and c.model in ("formula", "curve", "vector")
    per = {"per": "row"} if c.sizes in ("varied", "informative") else {}
    effect = {"mean": y, "at": {"Z": 1}, "versus": {"Z": 0}} | per
    if (
        c.population != "file_outcome"
        and c.selection not in ("outcome", "case_control")
        and c.observed != "not_at_random"
    ):
        found["sample_effect" + "_bound" * (not is_additive)] = effect | {"over": "sample"}
    is_representative = c.selection in ("random", "pairs") or c.weights not in ("none", "recorded")
    if not (is_representative or (c.weights == "recorded" and c.selection == "outcome")):
        return found
    return found | _averages(c, {"mean": y} | per, effect, is_additive)


def _averages(c, mean, effect, is_additive):
    found = {"mean": mean}
    if c.family in CATEGORICAL:
        found["shares"] = {"probabilities": mean["mean"]} | ({"per": "row"} if "per" in mean else {})
    if c.population == "file_outcome":
        return found | {"effect": effect | {"truth": {"method": "m"}}}
    suffix = "_bound" * (c.population == "file" and c.treatment == "assign")
    found = {name + suffix: each for name, each in found.items()}
    found |= {"effect": effect, "ratio" + suffix: effect | {"contrast": "ratio"}}
    if c.sizes == "informative":
        found |= {"per_unit": mean | {"per": "site"}, "effect_per_unit": effect | {"per": "site"}}
    if c.sizes == "visits":
        found["visits"] = mean | {"at": {"visit": [1, 3]}}
    if c.population == "finite":
        is_slow = c.units == "group_term" and not is_additive
        is_unclear = c.weights == "response" and c.selection == "strata"  # such weights could be a treatment's
        is_seen = c.extra != "misclassified" and c.model != "censored" and (c.units == "none" or c.observed == "all")
        found["population_mean" + "_bound" * (not is_seen)] = mean | {"over": "population"}
        found["population_effect" + "_bound" * (not is_additive)] = effect | {"over": "population"}
        if c.engine == "mle" and c.extra != "drawn" and c.treatment != "assign" and not (is_slow or is_unclear):
            found["census_slope"] = {"coefficient": _slope(c), "over": "population", "truth": {"method": "m"}}
    return found


def _file(c, spec, folder, seed, n):
    """Move what is not assigned, or also the outcome, into a file. Gives the shares of H there."""
    kept = ["H", "X", "_K", "Z"] + ["Y", "_high"] * (c.population == "file_outcome")
    kept = [name for name in kept if name in spec["variables"] and spec["variables"][name] != "assign(0.5)"]
    shown = {name.lstrip("_") + "_": name for name in kept}
    # A file's accidents bias all but design-based estimates of it, by as much as its size allows.
    is_design_based = c.observed == "all" and (c.selection == "random" or c.weights == "design")
    size = 4 * n if is_design_based else 200 * n
    source = spec | {"seed": seed, "variables": spec["variables"] | shown, "grid": {"n": [size]}}
    rows = study.simulate(source | {"methods": {"m": {"formula": "X ~ 1"}}, "estimands": {"e": {"mean": "X"}}})
    frame = pd.DataFrame({name: rows[copy] for copy, name in shown.items()})
    frame.to_csv(folder / "rows.csv", index=False)
    discrete = [name for name in kept if name != "X" and (name != "Y" or c.family in CATEGORICAL)]
    categories = {name: sorted(map(int, frame[name].unique())) for name in discrete}
    spec["population"] = {"file": str(folder / "rows.csv"), "categories": categories}
    spec["variables"] = {name: text for name, text in spec["variables"].items() if name not in kept}
    return frame.H.value_counts(normalize=True).sort_index().tolist()


def spec_of(c, seed, replications, folder):
    spec, (scheme, chance), shares = _process(c), _scheme(c), SHARES
    is_dear = c.units == "group_term" and c.sizes in ("nested", "crossed", "slope")
    n = ROWS if c.units == "none" else 80 if is_dear else UNITS
    if c.selection == "pairs":
        n = ROWS if c.units == "none" else 100
    if c.extra == "misclassified":  # it discards about two thirds of the information
        n *= 3
    if c.population == "finite":
        spec["population"] = {"size": 8 * n if c.selection == "pairs" else 4 * n}
    elif c.population != "infinite":
        shares = _file(c, spec, folder, seed, n)
    if c.sizes == "informative":
        shares = (np.array([2, 5, 8]) * SHARES / (np.array([2, 5, 8]) @ SHARES)).tolist()
    if c.weights in ("expression", "response") and "_c" in chance:
        spec["units"]["site"]["variables"]["W"], chance = "_c", chance.replace("_c", "W")
    if response := _response(c):
        spec["observed"] = {response[0]: f"bernoulli({response[1]})"}
    spec |= {"seed": seed, "replications": replications, "grid": {"n": [n]}, "selection": {"s": scheme}}
    return spec | {"methods": {"m": _method(c, chance, shares)}, "estimands": _estimands(c)}
