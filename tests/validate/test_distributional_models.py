"""Compiled regressions against independent posteriors. STUDY_SEED makes other data sets; `-s` shows the figures."""

import os

import numpy as np
import pytest

import study
from tests.reference import compiled as reference

pytestmark = pytest.mark.validate

SEED = int(os.environ.get("STUDY_SEED", reference.SEED))


def test_no_accepted_limit_is_far_from_the_reference():
    cases = [reference.case(number, SEED) for number in range(reference.COUNT)]
    answers = reference.stored() if SEED == reference.SEED else [reference.answer(case) for case in cases]
    assert [case.frame.y.sum() for case in cases] == pytest.approx([answer["checksum"] for answer in answers])
    gaps, failed = {}, {}
    for number, (case, answer) in enumerate(zip(cases, answers, strict=True)):
        try:
            fit = study.fit(data=reference.data(case), draws=1000, seed=number, **case.keywords)
        except study.StudyError as error:
            failed[number] = str(error)
            continue
        if answer["change"] <= reference.TOLERANCE:
            found, (lower, upper, sd) = fit.summary().loc[[*case.priors]], np.array(answer["limits"])
            gaps[number] = np.abs([found.lower - lower, found.upper - upper]) / sd
    every = np.concatenate(list(gaps.values()), axis=1)
    far = {number: own.max() for number, own in gaps.items() if not own.max() <= 0.35}
    print(
        f"seed {SEED}: {len(gaps)} compared, worst {every.max():.2f} SD, rms {np.sqrt(np.mean(every**2)):.3f}", failed
    )
    assert not far
    assert len(failed) <= 0.02 * len(cases), failed
    assert len(gaps) >= 0.95 * len(cases)
