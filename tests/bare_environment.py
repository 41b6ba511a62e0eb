"""A virtual environment with only the packages that a bare GPU machine is sure to have.

It is made of links to the packages installed here, so it needs no network.
"""

import importlib.metadata
import sysconfig
import venv
from pathlib import Path

from packaging.requirements import Requirement

from tests.optional import skip_or_fail

PACKAGES = (
    *("numpy", "numba", "nvidia-ml-py", "narwhals", "xxhash", "lz4", "tqdm"),
    *("scipy", "pandas", "pyarrow", "scikit-learn", "pytest", "hypothesis"),
)


def make(folder):
    """Gives the environment's interpreter. gpuboost is there as if installed with --no-deps."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    cupy = importlib.metadata.packages_distributions().get("cupy", [])
    for distribution in [_installed("gpuboost"), *_with_requirements([*PACKAGES, *cupy])]:
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(distribution.locate_file(top))
    return folder / "bin" / "python"


def _installed(name):
    """Not the egg-info that a build leaves in the checkout."""
    found = importlib.metadata.distributions(name=name, path=[sysconfig.get_path("purelib")])
    return next(iter(found), None) or skip_or_fail(f"{name} is not installed")


def _with_requirements(names):
    found, waiting = {}, list(names)
    while waiting:
        distribution = _installed(waiting.pop())
        if found.setdefault(distribution.name, distribution) is distribution:
            needs = map(Requirement, distribution.requires or ())
            waiting += [n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})]
    return found.values()
