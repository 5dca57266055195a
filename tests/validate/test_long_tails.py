"""Engine `auto` against quadrature, on data sets with long tails and plateaus.

STUDY_SEED makes other data sets. Their quadrature is not stored, and takes about five minutes. `-s` shows the
figures.
"""

import os
import time

import numpy as np
import pytest

from tests.blocks import fits_of
from tests.reference import long_tails, quadrature

pytestmark = pytest.mark.validate

SEED = int(os.environ.get("STUDY_SEED", long_tails.SEED))


def test_no_accepted_limit_is_far_from_quadrature():
    cases = [long_tails.case(number, SEED) for number in range(long_tails.COUNT)]
    answers = long_tails.stored() if SEED == long_tails.SEED else [long_tails.answer(case) for case in cases]
    assert [long_tails.checksum(case) for case in cases] == pytest.approx([answer["checksum"] for answer in answers])
    assert max(answer["change"] for answer in answers) <= quadrature.TOLERANCE

    accepted, failed, start = {}, {}, time.process_time()
    for number, (case, answer) in enumerate(zip(cases, answers, strict=True)):
        fits = fits_of(case.formula, case.frame, key=SEED, first=number, **case.options)
        if fits.ok[0]:
            accepted[number] = np.abs(long_tails.gaps(case, answer["limits"], fits)[0])
        else:
            failed[number] = fits.records["reason"][0]
    gaps = np.concatenate(list(accepted.values()))
    far = {number: own.max() for number, own in accepted.items() if not own.max() <= 0.35}
    print(
        f"seed {SEED}: worst {gaps.max():.2f} SD, rms {np.sqrt(np.mean(gaps**2)):.3f}, {len(far)} too far, "
        f"{len(failed)} failed, {time.process_time() - start:.0f} s"
    )
    assert not far
    assert len(failed) <= 0.01 * len(cases), failed


@pytest.mark.parametrize("number", range(len(long_tails.KINDS)))
def test_the_stored_answers_are_those_of_the_quadrature(number):
    found, _ = long_tails.case(number).limits()
    assert np.abs((found - long_tails.stored()[number]["limits"]) / found[2]).max() < quadrature.TOLERANCE
