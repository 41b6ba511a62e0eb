"""Repeat the Dockerfile's steps in a scratch folder, then use the result as a container would.

Usage: replay_dockerfile.py FOLDER [ARG=VALUE ...]. The step that installs system packages and
adds the user is left out. This checks the commands and the build context, not the image.
"""

import json
import os
import shlex
import shutil
import string
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def copy_context(destination):
    """.dockerignore excludes everything, then names what is let in."""
    destination.mkdir(parents=True)
    for line in (ROOT / ".dockerignore").read_text().split():
        if line.startswith("!") and (ROOT / line[1:]).is_dir():
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / line[1:], destination / line[1:], ignore=ignore)
        elif line.startswith("!"):
            shutil.copy(ROOT / line[1:], destination)


def replay(scratch, arguments):
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")
    text = text.replace("/opt/gpuboost", f"{scratch}/opt").replace(" /data", f" {scratch}/data")
    (scratch / "opt/cache").mkdir(parents=True)
    environment, folder, facts = dict(os.environ), scratch, {}
    for line in text.splitlines():
        instruction, _, rest = line.partition(" ")
        if instruction in ("ENV", "ARG"):
            for name, value in (pair.split("=", 1) for pair in shlex.split(rest)):
                value = string.Template(value).substitute(environment)
                environment[name] = arguments.get(name, value)
        elif instruction == "COPY":
            copy_context(Path(rest.split()[1]))
        elif instruction == "WORKDIR":
            folder = Path(rest)
            folder.mkdir(exist_ok=True)
        elif instruction == "RUN" and not rest.startswith("apt-get"):
            subprocess.run(["sh", "-c", rest], cwd=folder, env=environment, check=True)
        facts[instruction] = rest
    assert facts["USER"] not in ("0", "root"), "the image must not run as root"
    return json.loads(facts["ENTRYPOINT"]), {"cwd": folder, "env": environment}


def main():
    scratch = Path(sys.argv[1]).resolve()
    entry_point, container = replay(scratch, dict(pair.split("=", 1) for pair in sys.argv[2:]))
    subprocess.run([*entry_point, "info"], check=True, **container)
    penguins = ROOT / "examples/penguins.csv"
    command = [*entry_point, "train", penguins, "--target", "species", "--device", "cpu"]
    log = subprocess.run(command, check=True, stderr=subprocess.PIPE, text=True, **container).stderr
    assert "compiling" not in log, "the install did not build the CPU code"
    assert list((scratch / "opt/cache/gpuboost/cuda").iterdir()), "no CUDA code was compiled"
    assert (scratch / "data/model.json").exists()


if __name__ == "__main__":
    main()
