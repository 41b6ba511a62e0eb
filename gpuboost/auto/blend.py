"""The candidates' weights, from their out-of-fold margins."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gpuboost.auto.evidence import trust_in
from gpuboost.auto.validation import Validation
from gpuboost.layout import Array

N_VOTES = 10


class Blend(NamedTuple):
    weights: list[float]  # What they leave of 1 is the constant's.
    margins: Array


def blend(validation: Validation, constant: Array, candidates: Sequence[Array]) -> Blend:
    """Ensemble selection (Caruana and others, 2004), shrunk to the constant if that may be as good.

    Each vote goes to the candidate whose margins most improve the mean so far. So few votes cannot
    fit much noise, and need nothing of the metric but its value.
    """
    if not candidates:
        return Blend([], constant)
    votes, mean = [0] * len(candidates), constant
    n_votes = N_VOTES if len(candidates) > 1 else 1
    for turn in range(1, n_votes + 1):
        scores = []
        for margins in candidates:
            validation.mix(mean, margins, 1 / turn)
            scores.append(validation.score())
        chosen = scores.index(min(scores))
        votes[chosen] += 1
        validation.mix(mean, candidates[chosen], 1 / turn)
        mean = validation.copy()

    trust = trust_in(validation, constant, mean)
    validation.mix(constant, mean, trust)
    return Blend([trust * count / n_votes for count in votes], validation.copy())
