"""The command line's grammar, and the TOML file that can stand for its flags."""

from __future__ import annotations

import argparse
import itertools
import re
import tomllib
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from gpuboost import __version__

MAX_CONFIG_BYTES = 2**20


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        hint = "" if message.endswith("--help)") else f" (see {self.prog} --help)"
        raise argparse.ArgumentError(None, message + hint)


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser, argv = _build(), _shield_missing_words(argv)
    args = parser.parse_args(argv)
    if args.config:
        flags, params = _read_config(args.config)
        try:
            # The file's flags come first, so that those on the command line win.
            args, unknown = parser.parse_known_args(
                [argv[0], *_shield_missing_words(flags), *argv[1:]]
            )
        except argparse.ArgumentError as error:
            raise ValueError(f"{args.config}: {error}") from None
        if unknown:
            key = unknown[0][2:].partition("=")[0]
            raise ValueError(
                f"{args.config}: {key!r} is not a flag of {parser.prog} {args.command}; "
                "training parameters belong under [params]"
            )
        args.config_params = params
    return args


def _shield_missing_words(argv: Sequence[str]) -> list[str]:
    """Put a space before each --missing word. argparse takes -x for a flag, and drops --."""
    return [
        f" {word}" if before == "--missing" else re.sub("^--missing=", "--missing= ", word)
        for before, word in itertools.pairwise(["", *argv])
    ]


def _read_config(path: str) -> tuple[list[str], dict[str, Any]]:
    with open(path, "rb") as file:
        contents = file.read(MAX_CONFIG_BYTES + 1)
    if len(contents) > MAX_CONFIG_BYTES:
        raise ValueError(f"{path} is over {MAX_CONFIG_BYTES:,} bytes, too large for --config")
    try:
        document = tomllib.loads(contents.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not TOML in UTF-8: {error}") from None
    params, flags = document.pop("params", {}), []
    if not isinstance(params, dict):
        raise ValueError(f"{path}: params must be a table, which starts with the line [params]")
    for key, value in document.items():
        if isinstance(value, dict):
            raise ValueError(f"{path}: the only table is [params], not [{key}]")
        flag = "--" + key.replace("_", "-")
        for item in value if isinstance(value, list) else [value]:
            if item is not False:
                flags.append(flag if item is True else f"{flag}={item}")
    return flags, params


def _checked(convert: Callable[[str], Any], fits: Callable[[Any], Any], wanted: str) -> Any:
    def read(text: str) -> Any:
        try:
            if fits(value := convert(text)):
                return value
        except (ValueError, LookupError):
            pass
        raise argparse.ArgumentTypeError(f"must be {wanted}, not {text!r}")

    return read


def _count(least: int) -> Any:
    return _checked(int, lambda n: least <= n < 2**31, f"a whole number of at least {least}")


_FRACTION = _checked(float, lambda share: 0 <= share < 1, "at least 0 and below 1")
_ENCODING = _checked(str, "a".encode, "an encoding such as cp1252 or utf-16")
_PAIR = _checked(
    lambda text: tuple(map(str.strip, text.split("=", 1))), lambda p: len(p) == 2, "KEY=VALUE"
)
_SEPARATOR = _checked(
    lambda text: {"tab": "\t", "\\t": "\t", "space": " "}.get(text.lower(), text),
    lambda text: len(text) == 1 and text not in '"\r\n',
    "one character, tab or space",
)
_DATA = "a CSV, TSV, Parquet or LibSVM file; - is standard input"


def _build() -> argparse.ArgumentParser:
    parser = _Parser(prog="gpuboost", description="Gradient boosting on a GPU or the CPU.")
    parser.add_argument("--version", action="version", version=f"gpuboost {__version__}")
    parser.set_defaults(
        config=None, config_params={}, target=None, weight=None, qid=None, auto=False
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.add_argument("--json", action="store_true", help="write the result as JSON")
        return added

    train = command("train", "Train a model on a table.")
    _add_learning(train)
    add = train.add_argument
    add("-o", "--output", default="model.json", metavar="FILE", help="default: model.json")
    add("--validation-fraction", type=_FRACTION, metavar="SHARE", help="hold out this share")
    add("--validation", metavar="FILE", help="a second file to score each round")
    add("--resume", metavar="MODEL", help="add rounds to this model")
    add("--paged", action="store_true", help="train from disk, for a file larger than memory")
    add = train.add_argument_group("the automatic fit").add_argument
    add("--auto", action="store_true", help="choose the trees and rounds by cross-validation")
    add("--effort", choices=("fast", "default", "best"), help="trades time for loss")
    add("--groups", metavar="COLUMN", help="keep each group's rows in one fold")
    add("--time", metavar="COLUMN", help="validate only on later rows")

    cv = command("cv", "Cross-validate, and write each round's scores.")
    _add_learning(cv)
    cv.add_argument("--folds", type=_count(2), default=5, metavar="N", help="default: 5")

    predict = command("predict", "Write a prediction for each row of a table.")
    _add_scoring(predict, file_is_optional=False)
    predict.add_argument("--margin", action="store_true", help="write raw margins")

    evaluate = command("evaluate", "Score a model on a table that has the true values.")
    _add_scoring(evaluate, file_is_optional=False, can_keep=False)
    add = evaluate.add_argument
    add("-t", "--target", metavar="COLUMN", help="the true values; default: as in training")
    add("--weight", metavar="COLUMN", help="each row's weight; default: as in training")
    add("--qid", metavar="COLUMN", help="each row's query; default: as in training")
    add(
        "-m",
        "--metric",
        action="append",
        default=[],
        metavar="NAME",
        help="such as auc or ndcg@5; repeatable; default: a few that suit the model",
    )

    explain = command("explain", "Write SHAP values for a table, or with none, importance.")
    _add_scoring(explain, file_is_optional=True)
    explain.add_argument("--summary", action="store_true", help="one mean for each feature")

    export = command(
        "export", "Write a model for XGBoost or ONNX, or its trees as text or a table."
    )
    export.add_argument("model", metavar="MODEL", help="a gpuboost or XGBoost model file")
    formats = ("xgboost", "onnx", "gpuboost", "text", "table")
    export.add_argument(
        "--format", choices=formats, help="default: onnx for an output named *.onnx, else xgboost"
    )
    export.add_argument(
        "--category-names", action="store_true", help="XGBoost reads them, but Treelite refuses"
    )

    for writer in (cv, predict, evaluate, explain, export):
        writer.add_argument("-o", "--output", metavar="FILE", help="instead of standard output")

    info = command("info", "Describe this machine's devices, or a model.")
    info.add_argument("model", nargs="?", metavar="MODEL", help="a gpuboost or XGBoost model file")

    command("compile", "Compile all built-in code now, so that no later run waits.").add_argument(
        "--arch",
        action="append",
        default=[],
        metavar="NAME",
        help="a GPU architecture such as sm_90; repeatable; default: those of this machine's cards",
    )
    return parser


def _add_learning(parser: argparse.ArgumentParser) -> None:
    add: Any = parser.add_argument
    many = {"action": "append", "default": []}
    add("file", metavar="FILE", help=_DATA)
    add("-t", "--target", metavar="COLUMN", help="the column to learn")
    add("--task", choices=("classification", "regression", "ranking"), help="default: inferred")
    add("--weight", metavar="COLUMN", help="each row's weight")
    add("--qid", metavar="COLUMN", help="each row's query, for ranking")
    _add_offsets(
        parser, "add it to the margin, in later predictions too", "multiply predictions by it"
    )
    add("--categorical", **many, metavar="COLUMN", help="read as categories; repeatable")
    add("-p", "--param", **many, type=_PAIR, metavar="KEY=VALUE", help="such as max_depth=4")
    add("--config", metavar="FILE", help="TOML with flags, and parameters under [params]")
    add("--rounds", type=_count(1), metavar="N", help="default: 100, or 1000 with early stopping")
    add(
        "--early-stopping",
        type=_count(0),
        metavar="N",
        help="stop after N rounds with no gain; train's default with validation rows is 20",
    )
    add("--log-every", type=_count(0), metavar="N", help="print scores every N rounds")
    add("--seed", type=int, metavar="N", help="for sampling, folds and the validation split")
    _add_reading(parser)


def _add_scoring(
    parser: argparse.ArgumentParser, file_is_optional: bool, can_keep: bool = True
) -> None:
    add: Any = parser.add_argument
    add("model", metavar="MODEL", help="a gpuboost or XGBoost model file")
    add("file", nargs="?" if file_is_optional else None, metavar="FILE", help=_DATA)
    if can_keep:
        add("--keep", action="append", default=[], metavar="COLUMN", help="copy to the output")
    _add_offsets(
        parser,
        "each row's starting margin; default: the column that the model names",
        "the same, given as a factor of the prediction",
    )
    add("--paged", action="store_true", help="keep the table on disk, not in memory")
    _add_reading(parser)


def _add_offsets(parser: argparse.ArgumentParser, offset: str, exposure: str) -> None:
    parser.add_argument("--offset", metavar="COLUMN", help=offset)
    parser.add_argument("--exposure", metavar="COLUMN", help=exposure)


def _add_reading(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="auto (the default), cpu, cuda or cuda:N")
    add: Any = parser.add_argument_group("reading files").add_argument
    many = {"action": "append", "default": []}
    add("--format", choices=("csv", "parquet", "libsvm"), help="default: by the file's suffix")
    add("--encoding", type=_ENCODING, help="default: utf-8")
    add("--separator", type=_SEPARATOR, metavar="CHARACTER", help="default: detected")
    add("--decimal", choices=(".", ","), metavar="MARK", help=". or , (default: detected)")
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")
    add("--no-header", action="store_true", help="the columns are then f0, f1, ...")
    add("--missing", **many, type=str.strip, metavar="WORD", help="means no value; repeatable")
    add("--drop", **many, metavar="COLUMN", help="not a feature; repeatable")
    add("--cache-dir", **many, metavar="FOLDER", help="for scratch files; repeatable")
