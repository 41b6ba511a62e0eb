"""What a new process loads and says."""

import subprocess
import sys

PROGRAM = """
import sys
import numpy as np
import gpuboost as gb

X = np.random.default_rng(0).normal(size=(1000, 10))
params = {"objective": "binary:logistic", "device": "cpu"}
model = gb.train(params, gb.DMatrix(X, label=X[:, 0] > X[:, 1]), 10)
print([float(model.predict(X[:n], iteration_range=(0, k)).sum()) for n in (1, 999) for k in (1, 9)])
print("numba.np.arraymath" in sys.modules)
"""


def test_a_second_process_gives_the_same_without_numbas_compiler():
    first, second = (
        subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True)
        for _ in range(2)
    )
    results, has_compiler = first.stdout.splitlines()
    assert ("compiling" in first.stderr) == (has_compiler == "True")
    assert second.stdout.splitlines() == [results, "False"]
    assert second.stderr == ""
