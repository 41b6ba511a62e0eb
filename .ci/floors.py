"""The lower bounds in pyproject.toml, as constraints for pip.

Usage: floors.py pins, to print them, or floors.py check, to compare them with what is installed.
"""

import importlib.metadata
import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# One environment cannot hold both builds of a package, so CUDA 13's stands for CUDA 12's.
TESTED_AS = {"cupy-cuda12x": "cupy-cuda13x", "nvidia-nccl-cu12": "nvidia-nccl-cu13"}


def floors():
    """Each package's lower bound. Only the dev extra's packages may have none."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = {"dependencies": project["dependencies"]} | project["optional-dependencies"]
    found = {}
    for group, requirements in groups.items():
        for requirement in requirements:
            name = re.match(r"[\w.-]+", requirement)[0]
            name = TESTED_AS.get(name, name)
            bound = re.search(r">=\s*([\w.]+)", requirement.partition(";")[0])
            if bound is None and group != "dev":
                sys.exit(f"{requirement} in {group} needs a lower bound, written with >=")
            if bound and found.setdefault(name, bound[1]) != bound[1]:
                sys.exit(f"{requirement} in {group} must have the bound of {name}>={found[name]}")
    return found


def pins():
    for name, floor in floors().items():
        print(f"{name}=={floor}")


def check():
    from packaging.version import Version  # It comes with pytest, so `pins` cannot use it.

    for name, floor in floors().items():
        installed = importlib.metadata.version(name)
        if Version(installed) != Version(floor):
            sys.exit(f"{name} is at {installed}, but its lower bound is {floor}")
        print(f"lowest: {name} {installed}")


if __name__ == "__main__":
    {"pins": pins, "check": check}[sys.argv[1]]()
