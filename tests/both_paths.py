"""A few rows on the host are scored one at a time, which would leave the batch path untested."""

from unittest import mock

from numpy.testing import assert_array_equal

from gpuboost import inference


def predict_both_ways(booster, data, **options):
    """The prediction of the batch path, which a plain call must equal."""
    with mock.patch.object(inference, "predict_few", return_value=None):
        batch = booster.predict(data, **options)
    assert_array_equal(booster.predict(data, **options), batch, strict=True)
    return batch
