"""Stand-ins for the growing stages' arguments, from whose types the kernels' source is printed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from gpuboost.backends.cuda.source import Pointer, Record, Source
from gpuboost.backends.stages.growing import PAIR, SPLIT, STATE, TOTALS, Growth
from gpuboost.backends.stages.histogram import Features
from gpuboost.backends.stages.quantize import Gradients
from gpuboost.layout import NODE

INTS, LONGS, FLOATS, FLAGS = (Pointer(kind) for kind in (np.int32, np.int64, float, bool))
STATES, ONE_STATE, ONE_TOTAL = Pointer(STATE), Record(STATE), Record(TOTALS)
GROWTH = Growth(
    STATES, Pointer(NODE), Pointer(TOTALS), Pointer(SPLIT), Pointer(PAIR), INTS, 0, INTS
)
FEATURES = Features(LONGS, FLOATS, FLAGS, FLAGS, INTS, FLAGS, 0, FLOATS)
GRADIENTS = Gradients(FLOATS, FLOATS, 0, INTS, LONGS, LONGS)


def declare(source: Source, bundles: Iterable[Any], calls: Iterable[tuple[Any, ...]]) -> Source:
    """Add structs and portable functions under their own names. A call is (function, *examples)."""
    for bundle in bundles:
        source.bundle(type(bundle).__name__, bundle)
    for program, *examples in calls:
        source.function(program, *examples, name=program.__name__)
    return source
