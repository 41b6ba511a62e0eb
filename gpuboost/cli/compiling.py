"""The compile command: fill the caches now, so that no later run waits."""

from __future__ import annotations

import contextlib
from argparse import Namespace

from gpuboost.backends.code_cache import users_cache
from gpuboost.backends.cpu.runtime import loading
from gpuboost.backends.cuda import devices
from gpuboost.cli.output import as_json, note
from gpuboost.precompile import cpu, cuda
from gpuboost.precompile.rehearsals import rehearse


def compile_code(args: Namespace, stack: contextlib.ExitStack) -> None:
    names = [name.lower() for given in args.arch for name in given.replace(",", " ").split()]
    cards = (card for card in devices.list_devices() if not card.why_unusable)
    names = sorted(set(names or ("sm_{}{}".format(*card.compute_capability) for card in cards)))
    if names:
        cuda.check_architectures(names)  # Before minutes are spent on the CPU's code.

    built, reason = loading.chosen()
    if built is None:
        note(f"Compiling the CPU code, because {reason}. That takes a minute or two.")
    cpu.fill_cache()
    if names:
        note(f"Compiling the CUDA code for {', '.join(names)}. Each takes up to a minute.")
        cuda.compile_cuda(names, rehearse)

    kept = {
        "cpu": "built in" if built else f"kept in {users_cache('cpu').folder}",
        "cuda": f"kept in {users_cache('cuda').folder}"
        if names
        else "none, since no card is usable; name an architecture with --arch",
    }
    if args.json:
        print(as_json(kept | {"architectures": names}))
    else:
        print(f"CPU code: {kept['cpu']}\nCUDA code: {kept['cuda']}")
