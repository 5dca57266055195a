"""What to write in place of the functions and families of R, brms, VGAM, mgcv, survival, rms or patsy."""

import re

_CENSORED = 'censored = "not event"'
_SPLINE = "For a smooth curve write ns(x, 4): a natural cubic spline with 4 columns, and no penalty."

_ANYWHERE = {
    **dict.fromkeys(
        ("factor", "as.factor", "ordered", "as.ordered", "as.character"), "For a number as categories write C(x)."
    ),
    **dict.fromkeys(("as.numeric", "as.integer"), "Write the variable's name alone; for a condition write I(x > 0)."),
    "relevel": "The first level is the reference. Declare the levels in the order that you want.",
    "interaction": "Write a:b for the combinations of a and b.",
    "cut": "Write a condition for each step, as in I(x > 10) + I(x > 20).",
    "Q": "Put the name in backticks, as in `air temp`.",
    **dict.fromkeys(("s", "bs", "cr", "nsk", "pspline", "lo", "gp"), _SPLINE),
    "rcs": "For a restricted cubic spline with k knots write ns(x, k - 1). Its knots are at evenly spaced quantiles.",
    **dict.fromkeys(("te", "ti", "t2"), "For a smooth surface write ns(x, 3) * ns(z, 3)."),
    "pol": "Write poly(x, 2).",
    "polym": "Write poly(x, 2) * poly(z, 2).",
    "mo": "Write C(x) for an effect of each category, which need not be monotonic, or x for a linear trend.",
    "me": "Write the predictor alone, which takes it as exact, or model its error in a PyMC model of your own.",
    "mi": "Write the variable alone: rows with a missing value are dropped.",
    "Surv": f"For Surv(time, event) write time ~ x, with {_CENSORED} and the family weibull, lognormal or cox.",
    "strata": "Write C(g) for an effect of each stratum on a shared baseline, or fit each stratum apart.",
    "cluster": 'Leave it out, and give se = "cluster(id)" as an option.',
    **dict.fromkeys(("frailty", "Error", "gr"), "For a random intercept write (1 | id)."),
    "cbind": 'For cbind(y, n - y) write y ~ x, with family = "binomial" and trials = "n".',
    "mvbind": "Fit each outcome apart, or write them all in one likelihood.",
}
_AFTER_OUTCOME = {  # as in brms's y | trials(n) ~ x
    "trials": 'Write y ~ x, with family = "binomial" and trials = "n".',
    "cens": f"Write time ~ x, with {_CENSORED}: a condition that is true where the outcome is only a lower bound.",
    "weights": 'Write y ~ x, with weights = "w" for sampling weights, or frequencies = "w" for counts of rows.',
    "se": 'For known errors write a likelihood, as in likelihood = { y = "normal(a + b*x, se)" }.',
    "trunc": "Write the truncated density as a log_likelihood.",
    "rate": "Write y ~ x + offset(log(time)).",
    "thres": "Write y ~ x, and list the outcome's values in order, as in categories = [1, 2, 3].",
}
_SYNONYMS = {
    "ordinal": ("cumulative", "polr", "propodds"),
    "adjacent": ("acat",),
    "sequential": ("sratio", "cratio"),
    "categorical": ("multinomial", "multinom", "nominal"),
    "gaussian": ("normal",),
    "student": ("t", "student_t"),
    "bernoulli": ("logistic", "binary"),
    "negative_binomial": ("negbinomial", "negbin", "nbinom2"),
    "zero_inflated_poisson": ("zip",),
    "zero_inflated_negative_binomial": ("zinb", "zero_inflated_negbinomial"),
    "cox": ("coxph",),
}
FAMILY_ADVICE = {
    **{other: f"Write {ours!r}." for ours, others in _SYNONYMS.items() for other in others},
    "exponential": "Write 'weibull', of which it is a case, or event ~ x + offset(log(time)) with 'poisson'.",
    "tobit": "Write 'gaussian', with censored = { left = 'y <= 0' }.",
    "quasipoisson": "Write 'poisson', with engine = 'mle' and se = 'robust'.",
    "quasibinomial": "Write 'binomial', with engine = 'mle' and se = 'robust'.",
    **dict.fromkeys(
        ("beta_binomial", "hurdle_poisson", "hurdle_negbinomial", "hurdle_gamma", "hurdle_lognormal"),
        "Write its density as a log_likelihood.",
    ),
}
_CALL = re.compile(r"(?<![\w.])(\w+:::?)?([^\W\d][\w.]*)\s*\(")


def foreign_call(formula: str) -> tuple[str, tuple[int, int]] | None:
    """The objection to the first such function, and where its name stands. Quoted text must have been masked."""
    bar = formula.partition("~")[0].find("|")
    for call in _CALL.finditer(formula):
        package, name = call.groups()
        is_after_outcome = 0 <= bar < call.start() < formula.find("~")
        if advice := (is_after_outcome and _AFTER_OUTCOME.get(name)) or _ANYWHERE.get(name):
            return f"formulas have no {name}(). {advice}", call.span(2)
        if package:
            return f"formulas have no packages. Write {name}(...) without {package}", call.span(1)
    return None
