"""The `gpuboost` command. docs/cli.md is its manual."""

from __future__ import annotations

import argparse
import contextlib
import functools
import importlib
import io
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Sequence
from pathlib import Path

from gpuboost.cli.arguments import parse
from gpuboost.cli.output import note

__all__ = ["main"]

# A command's module is imported when it runs, so that --help answers at once.
_COMMANDS = {
    "train": ("fitting", "train"),
    "cv": ("fitting", "cross_validate"),
    "predict": ("applying", "predict"),
    "evaluate": ("evaluating", "evaluate"),
    "explain": ("applying", "explain"),
    "export": ("applying", "export"),
    "info": ("info", "info"),
    "compile": ("compiling", "compile_code"),
}
# The library's warnings speak of Python's arguments.
_REWORDED = {
    "category_names=True": "--category-names",
    "xgb_model": "the model",
    "dtrain": "the file",
    "Pass their offsets as base_margin.": "Name their column with --offset or --exposure.",
    'pass format="xgboost".': "convert it with gpuboost export --format xgboost.",
    'pass format="onnx".': "convert it with gpuboost export --format onnx.",
    ' format="gpuboost" silences this warning.': "",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Windows gives a redirected one a code page.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        _run(parse(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except argparse.ArgumentError as error:
        note(f"gpuboost: error: {error}")
        return 2
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        note("gpuboost: interrupted")
        return 130
    except OSError as error:
        reason = f"{error.filename}: {error.strerror}" if error.filename else error
        note(f"gpuboost: error: {reason}")
        return 1
    except (ValueError, TypeError, RuntimeError, MemoryError, ImportError) as error:
        if os.environ.get("GPUBOOST_TRACEBACK"):
            raise
        note(f"gpuboost: error: {str(error) or 'out of memory; see --paged'}")
        return 1
    return 0


def _run(args: argparse.Namespace) -> None:
    _check_output(args)
    module, function = _COMMANDS[args.command]
    with warnings.catch_warnings(), contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            # A request to end is taken as Ctrl-C, so rounds are saved and scratch files removed.
            previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, previous)
        warn_once = functools.cache(_warn)  # Each batch or fold would repeat it.
        warnings.showwarning = lambda message, *_, **__: warn_once(str(message))
        getattr(importlib.import_module(f"gpuboost.cli.{module}"), function)(args, stack)


def _warn(message: str) -> None:
    quoted = r"(?<!\w)'[^']*'"  # The user's own text, which stays as it is.
    pattern = "|".join([quoted, *map(re.escape, _REWORDED)])
    message = re.sub(pattern, lambda found: _REWORDED.get(found[0], found[0]), message)
    note(f"Warning: {message}")


def _check_output(args: argparse.Namespace) -> None:
    """Find out before the work, not after it, that the result has nowhere to go."""
    if getattr(args, "output", None) is None:
        return
    output = Path(args.output).expanduser()
    if args.output == "-" and args.command in ("train", "export"):
        raise ValueError(f"{args.command} needs a file name for --output")
    if output.is_dir() or not output.parent.is_dir():
        raise ValueError(f"--output {args.output} must name a file in a folder that exists")
    for role in ("file", "validation", "model", "config"):
        given = getattr(args, role, None)
        if given and output.is_file() and Path(given).exists() and output.samefile(given):
            raise ValueError(
                f"--output {args.output} would overwrite an input; choose another name"
            )
