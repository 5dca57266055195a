"""One survey, saved in every way, gives the result that its numbers give."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import study
from study.cli import main
from study.plan.plan import bind
from tests.data.saving import save

RNG, SIZE = np.random.default_rng(13), 90
WARMTH = RNG.normal(23, 2, SIZE).round(1)
SURVEY = pd.DataFrame(
    {
        "site": RNG.choice(["north", "south"], SIZE),
        "temp": WARMTH,
        "clo": RNG.choice([0.4, 0.7, 0.9], SIZE),
        "vote": np.clip(np.rint(0.4 * (WARMTH - 23) + RNG.normal(size=SIZE)), -2, 2).astype(int),
        "age": RNG.integers(20, 65, SIZE),
    }
)
SURVEY.loc[::11, "vote"] = 9
SURVEY.loc[5::17, "age"] = 999
SURVEY.loc[7, "temp"] = np.nan
LABELS = {"vote": {-2: "cold", -1: "cool", 0: "neutral", 1: "warm", 2: "hot", 9: "no answer"}, "age": {999: "refused"}}


MEANT = SURVEY.assign(vote=SURVEY.vote.mask(SURVEY.vote == 9), age=SURVEY.age.mask(SURVEY.age == 999))

TEXTS = {
    "semicolons.csv": SURVEY.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n"),
    "tabs.tsv": SURVEY.to_csv(index=False, sep="\t", lineterminator="\r"),
    "capitals.csv": SURVEY.rename(columns=str.upper).to_csv(index=False),
    "titled.csv": "Comfort survey,,,,\n,,,,\n" + SURVEY.to_csv(index=False) + ",,,,\n\n",
}
FILES = [*(f"survey.{suffix}" for suffix in ("csv", "xlsx", "xls", "ods", "dta", "sav", "xpt", "parquet")), *TEXTS]


@pytest.fixture(scope="module", params=FILES)
def path(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("survey") / request.param
    if path.name in TEXTS:
        path.write_bytes(TEXTS[path.name].encode())
        return path
    is_single = path.suffix in (".dta", ".parquet")
    return save(SURVEY.astype({"temp": "float32", "clo": "float32"}) if is_single else SURVEY, path, LABELS)


def command(*words):
    result = CliRunner().invoke(main, [*map(str, words), "--missing", "9", "--missing", "999"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_study_fit(path):
    formula, out = "vote ~ temp + age + site + I(clo >= 0.7)", path.with_name("fit.csv")
    command("fit", formula, path, "--family", "ordinal", "--engine", "mle", "--out", out)
    expected = study.fit(formula, MEANT, family="ordinal", engine="mle").summary()
    found = pd.read_csv(out, index_col=0)
    assert found.index[:4].tolist() == expected.index[:4].tolist()
    np.testing.assert_allclose(found[["estimate", "se"]], expected[["estimate", "se"]], rtol=1e-12)


def estimates(population):
    methods = {
        family: {"formula": "vote ~ temp", "family": family, "engine": "mle"} for family in ("ordinal", "gaussian")
    }
    spec = {"seed": 1, "grid": {"n": 40}, "methods": methods, "estimands": {"level": {"mean": "vote"}}}
    plan = bind(spec | {"population": population})
    answers = plan.compute(plan.cells[0], plan.methods, np.arange(3))
    return plan.truth(plan.cells[0], "level").value, [each.estimates["level"]["estimate"] for each in answers.values()]


def test_population(path):
    kept = MEANT.query("clo >= 0.7").dropna(subset=["vote", "temp"])
    rule = "clo >= 0.7 and vote != 9 and not missing(temp)"
    truth, found = estimates({"file": path, "filter": rule})
    assert truth == pytest.approx(kept.vote.mean(), rel=1e-12)
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found, estimates({"file": save(kept, path.with_name("kept.csv"))})[1], rtol=1e-12)


def test_summarize(path):
    out = path.with_name("table.csv")
    table = ["--measure", "bias", "--decimals", "10", "--out", out]
    command("summarize", path, "--estimate", "vote", "--truth", "0", "--by", "clo,site", *table)
    found, expected = pd.read_csv(out), MEANT.groupby(["clo", "site"]).vote.mean()
    assert list(zip(found.clo, found.site, strict=True)) == expected.index.tolist()
    np.testing.assert_allclose(found.bias, expected, atol=1e-10)
    summary = study.summarize(path, estimate="temp", variance="clo", truth=23, by="site")
    np.testing.assert_allclose(summary.bias, MEANT.groupby("site").temp.mean() - 23, rtol=1e-12)
