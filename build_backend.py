"""setuptools, with one more step for a wheel: compiling the CPU code into it.

An editable install skips that step, and so does any with GPUBOOST_CPU_CODE=just-in-time.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from setuptools.build_meta import *  # noqa: F403
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

BUILDS_CODE = os.environ.get("GPUBOOST_CPU_CODE") != "just-in-time"
NOT_NEEDED = ("duckdb", "nvidia-ml-py")


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    """The code is compiled by running the library."""
    needed = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    return [name for name in needed if BUILDS_CODE and not name.startswith(NOT_NEEDED)]


class BuildPackage(build_py):
    def run(self) -> None:
        super().run()
        shutil.rmtree(Path(self.build_lib, "gpuboost", "built"), ignore_errors=True)
        if BUILDS_CODE and not self.editable_mode:
            _compile_into(os.path.abspath(self.build_lib))


def _compile_into(folder: str) -> None:
    """Numba's settings are left out, since some would change the code or stop it compiling."""
    environment = {name: text for name, text in os.environ.items() if not name.startswith("NUMBA_")}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.getenv("PYTHONPATH")]))
    with tempfile.TemporaryDirectory() as cache:
        environment["GPUBOOST_CACHE_DIR"] = os.getenv("GPUBOOST_CACHE_DIR") or cache
        command = [sys.executable, "-B", "-P", "-m", "gpuboost.precompile.cpu"]
        if subprocess.run(command, env=environment).returncode:
            sys.exit(
                "gpuboost's CPU code could not be compiled, for the reason above. To install "
                "without it, and compile on first use, set GPUBOOST_CPU_CODE=just-in-time."
            )


class BuildWheel(bdist_wheel):
    """The wheel is for one platform, and for any version of Python."""

    def finalize_options(self) -> None:
        if BUILDS_CODE:
            self.plat_name = self.plat_name or sysconfig.get_platform()
        super().finalize_options()
