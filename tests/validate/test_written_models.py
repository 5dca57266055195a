"""Written models against quadrature, and by calibration. STUDY_SEED makes other data sets; `-s` shows the figures."""

import os
import tomllib
from pathlib import Path

import numpy as np
import pytest

import study
from tests.reference import quadrature, written

pytestmark = pytest.mark.validate

SEED = int(os.environ.get("STUDY_SEED", written.SEED))
EXPERIMENTS = Path(__file__).parents[2] / "experiments"


def test_no_accepted_limit_is_far_from_quadrature():
    cases = [written.case(number, SEED) for number in range(written.COUNT)]
    answers = written.stored() if SEED == written.SEED else [written.answer(case) for case in cases]
    assert [case.frame.y.sum() for case in cases] == pytest.approx([answer["checksum"] for answer in answers])
    gaps, failed = {}, {}
    for number, (case, answer) in enumerate(zip(cases, answers, strict=True)):
        try:
            found = study.fit(data=case.frame, draws=1000, seed=number, **case.keywords).summary().loc[[*case.priors]]
        except study.StudyError as error:
            failed[number] = str(error)
            continue
        if answer["change"] <= quadrature.TOLERANCE:
            lower, upper, sd = np.array(answer["limits"])
            gaps[number] = np.abs([found.lower - lower, found.upper - upper]) / sd
    every = np.concatenate(list(gaps.values()), axis=1)
    far = {number: own.max() for number, own in gaps.items() if not own.max() <= 0.35}
    print(
        f"seed {SEED}: {len(gaps)} compared, worst {every.max():.2f} SD, rms {np.sqrt(np.mean(every**2)):.3f}", failed
    )
    assert not far
    assert len(failed) <= 0.02 * len(cases), failed
    assert len(gaps) >= 0.95 * len(cases)


def test_the_emax_model_is_calibrated():
    spec = tomllib.loads((EXPERIMENTS / "emax.toml").read_text(encoding="utf-8"))
    assert study.calibrate(spec, method="emax", replications=1000, jobs=1).passed


def test_heckmans_model_covers_where_a_regression_does_not(tmp_path):
    results = study.run(EXPERIMENTS / "heckman.toml", tmp_path, jobs=1, progress=False)
    found = results.summary["return_to_school"].sel(rho=0.7, method="heckman")
    assert abs(found.bias) < 3 * found.bias_mcse + 0.1 * found.empirical_se
    assert abs(found.coverage - 0.95) < 3 * np.sqrt(0.95 * 0.05 / 500)
    assert results.summary["return_to_school"].sel(rho=0.7, method="workers_only").coverage < 0.7
