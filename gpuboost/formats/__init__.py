"""Model files: gpuboost's own and XGBoost's, and ONNX graphs, which are only written.

A file's contents, not its name, say which it is.
"""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any, TypeAlias

from gpuboost.files import MissingFileError
from gpuboost.formats import native, ubjson, xgboost_reader, xgboost_writer
from gpuboost.formats.fields import MAX_FEATURES, MAX_FILE_BYTES, Fields, ModelFileError
from gpuboost.model.classes import classifies
from gpuboost.model.model import Model

__all__ = ["ModelFileError", "ModelSource", "dumps", "load"]

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview

_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*("|\}|$)')
_UBJSON_START = re.compile(rb"\{[iUIlL]")
_ONNX_START = re.compile(rb"\x08[\x03-\x1f][\x12\x1a\x3a]")  # A version, then a producer or graph.
_CHUNK_BYTES = 2**20


def load(source: ModelSource) -> Model:
    """The model in a file or in bytes. Nothing is returned until all of it has been checked."""
    if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview):
        advice = " Pass its save_raw()." if hasattr(source, "save_raw") else ""
        raise TypeError(f"model_file must be a path or bytes, not {type(source).__name__}.{advice}")
    name = repr(os.fspath(source)) if isinstance(source, str | os.PathLike) else "the model"
    try:
        document = Fields(_parse(_contents(source)))
        if document.has("format"):
            return native.read(document)
        if document.has("learner"):
            return xgboost_reader.read(document)
        raise ModelFileError("it holds neither a gpuboost model nor an XGBoost model")
    except FileNotFoundError as error:
        raise MissingFileError(error.errno, error.strerror, error.filename) from None
    except ValueError as error:
        raise ModelFileError(f"Cannot load {name}: {str(error).rstrip('.')}.") from None


def dumps(
    model: Model, format: str = "gpuboost", binary: bool = False, category_names: bool = False
) -> bytes:
    """The contents of a model file. The last two options apply to XGBoost's format alone."""
    if format == "gpuboost":
        contents = native.dumps(model)
    elif format == "xgboost":
        contents = xgboost_writer.dumps(model, binary, category_names)
    elif format == "onnx":
        from gpuboost.formats import onnx

        return onnx.dumps(model, classifies(model))
    else:
        raise ValueError(f"format must be 'gpuboost', 'xgboost' or 'onnx', not {format!r}.")
    if len(contents) > MAX_FILE_BYTES or model.schema.n_features > MAX_FEATURES:
        raise ValueError(
            f"A model file holds at most {MAX_FILE_BYTES:,} bytes and {MAX_FEATURES:,} features, "
            f"and this model has {len(contents):,} and {model.schema.n_features:,}. "
            "Save fewer rounds, as in booster[:n], or train on fewer features."
        )
    return contents


def _contents(source: ModelSource) -> bytes:
    if not isinstance(source, str | os.PathLike):
        _check_size(memoryview(source).nbytes)
        _check_start(bytes(source[:_CHUNK_BYTES]))
        return bytes(source)
    with open(Path(source).expanduser(), "rb") as file:
        _check_size(os.fstat(file.fileno()).st_size)
        chunks = [file.read(_CHUNK_BYTES)]
        _check_start(chunks[0])
        while chunk := file.read(_CHUNK_BYTES):  # A pipe does not tell its size in advance.
            _check_size(len(chunks) * _CHUNK_BYTES + len(chunk))
            chunks.append(chunk)
        return b"".join(chunks)


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ModelFileError(f"it is larger than the limit of {MAX_FILE_BYTES:,} bytes")


def _check_start(start: bytes) -> None:
    if not start:
        raise ModelFileError("it is empty")
    if start.startswith(b"\x80"):
        raise ModelFileError(
            "it looks like a pickle. If you trust it, open it with pickle and call save_model"
        )
    if _ONNX_START.match(start):
        raise ModelFileError(
            "it is an ONNX graph, which gpuboost writes but does not read. Run it with ONNX "
            "Runtime, or load the model that was saved in gpuboost's own format"
        )
    if not (_JSON_START.match(start) or _UBJSON_START.match(start)):
        raise ModelFileError(
            "it is not a JSON or UBJSON model. If it is in XGBoost's old binary format, open it "
            "in XGBoost 3.0 or earlier and save it as .json"
        )


def _parse(contents: bytes) -> Any:
    if _UBJSON_START.match(contents):
        return ubjson.loads(contents)
    try:
        return json.loads(contents)
    except RecursionError:
        raise ModelFileError("its JSON is nested too deeply to be a model") from None
    except ValueError as error:
        raise ModelFileError(f"its JSON is truncated or damaged ({error})") from None
