"""Runs an exported model in ONNX Runtime, and compares it with gpuboost."""

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

TYPES = {"tensor(double)": float, "tensor(string)": object, "tensor(int64)": np.int64}


def session_of(model):
    """The session of a Booster, an estimator's Booster, or a file's contents."""
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    contents = booster if isinstance(booster, bytes) else bytes(booster.save_raw(format="onnx"))
    onnx.checker.check_model(contents, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(contents, options)


def run(model, rows, **more):
    """The outputs for a matrix or a frame. `more` replaces or adds inputs."""
    session = session_of(model)
    if isinstance(rows, np.ndarray):
        return session.run(None, {"input": rows.astype(float)} | more)
    wanted = [item for item in session.get_inputs() if item.name not in more]
    feed = {item.name: rows[[item.name]].to_numpy(TYPES[item.type]) for item in wanted}
    return session.run(None, feed | more)


def assert_close(actual, expected):
    """Far closer than 1e-5, so that even a row in a neighbouring leaf shows."""
    np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-12, strict=True)


def assert_agrees(model, rows, fed=None):
    """`fed` is the same rows as the graph takes them, if they differ."""
    outputs = run(model, rows if fed is None else fed)
    if hasattr(model, "predict_proba"):
        labels, probabilities = outputs
        assert labels.tolist() == model.predict(rows).tolist()
        assert_close(probabilities, model.predict_proba(rows))
    else:
        (predictions,) = outputs
        assert_close(predictions, model.predict(rows))
