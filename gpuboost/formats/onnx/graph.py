"""Builds an ONNX graph. A string names a value in it, and any other operand is a constant."""

from __future__ import annotations

import itertools
import json
import reprlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

try:
    import onnx
except ImportError as error:
    raise ImportError(
        'format="onnx" needs the onnx package. Install it with: pip install onnx'
    ) from error

ROWS = "rows"  # The name of every tensor's first dimension, whose size is free.
MAX_BYTES = 2**31 - 1  # Of any Protocol Buffers message.

_ML = "ai.onnx.ml"
_WITH_TWO_RESULTS = ("StringSplit", "TopK")
_ML_OPERATORS = ("LabelEncoder", "TreeEnsemble")
# ONNX 1.16's versions: the first with TreeEnsemble, which has sets and adds in float64.
_IR_VERSION, _OPSETS = 10, {"": 21, _ML: 5}


def cannot_hold(what: str, advice: str) -> ValueError:
    return ValueError(f"ONNX cannot hold {what}. {advice}")


def text(value: str) -> NDArray[np.object_]:
    """A string as a constant, since a bare one names a value."""
    return np.array(value, object)


def check_text(texts: Iterable[str], what: str) -> None:
    """Refuse a string with half a surrogate pair, as badly decoded bytes leave."""
    for item in texts:
        try:
            item.encode()
        except UnicodeEncodeError:
            raise cannot_hold(
                f"{reprlib.repr(item)}, {what}, which is not valid Unicode",
                "Correct it and train again.",
            ) from None


class Graph:
    """Collects inputs, operators and outputs. No name that it makes is one of `column_names`."""

    def __init__(self, column_names: Iterable[str]) -> None:
        self._taken = set(column_names)
        self._numbers = itertools.count()
        self._constants: dict[bytes, str] = {}
        self._model = onnx.ModelProto(ir_version=_IR_VERSION, producer_name="gpuboost")
        self._graph = self._model.graph
        self._graph.name = "gpuboost"

    def free_name(self, name: str) -> str:
        """The name, followed by as many underscores as make it new."""
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def input(self, name: str, dtype: DTypeLike, width: int, meaning: str) -> str:
        """Declare an input of shape (rows, width)."""
        self._graph.input.append(_declared(name, dtype, [ROWS, width], meaning))
        return name

    def output(self, name: str, value: str, dtype: DTypeLike, widths: Sequence[int]) -> None:
        """Declare a value of shape (rows, *widths) as the next output."""
        name = self.free_name(name)
        self._graph.node.append(onnx.helper.make_node("Identity", [value], [name]))
        self._graph.output.append(_declared(name, dtype, [ROWS, *widths]))

    def note(self, key: str, items: list[Any]) -> None:
        """Keep a list in the file's metadata, as JSON."""
        self._model.metadata_props.add(key=key, value=json.dumps(items))

    def apply(
        self, operator: str, *operands: str | ArrayLike, title: str | None = None, **attributes: Any
    ) -> str:
        """Add an operator, and give its first result. Python's numbers are float64 and int64."""
        names = [item if isinstance(item, str) else self._constant(item) for item in operands]
        results = [
            self._new_name(operator) for _ in range(2 if operator in _WITH_TWO_RESULTS else 1)
        ]
        node = self._graph.node.add(op_type=operator, name=title, input=names, output=results)
        if operator in _ML_OPERATORS:
            node.domain = _ML
        for name, value in attributes.items():
            if isinstance(value, list):  # Of integers, which onnx would inspect one by one.
                node.attribute.add(name=name, type=onnx.AttributeProto.INTS, ints=value)
            else:
                value = _tensor(value) if isinstance(value, np.ndarray) else value
                node.attribute.append(onnx.helper.make_attribute(name, value))
        return results[0]

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.apply("Cast", value, to=_type_code(dtype))

    def side_by_side(self, matrices: Sequence[str]) -> str:
        return matrices[0] if len(matrices) == 1 else self.apply("Concat", *matrices, axis=1)

    def add_rows(self, start: str, table: NDArray[np.float64], indices: str) -> str:
        """`start` plus `table[indices[:, i]]` for each i in turn, so that memory stays small."""
        total, index, row, result = map(self._new_name, ("total", "index", "row", "total"))
        body = onnx.helper.make_graph(
            [
                onnx.helper.make_node("Gather", [self._constant(table), index], [row]),
                onnx.helper.make_node("Add", [total, row], [result]),
            ],
            "add_row",
            [
                _declared(total, np.float64, [ROWS, table.shape[1]]),
                _declared(index, np.int64, [ROWS]),
            ],
            [_declared(result, np.float64, [ROWS, table.shape[1]])],
        )
        by_turn = self.apply("Transpose", indices)
        return self.apply("Scan", start, by_turn, body=body, num_scan_inputs=1)

    def dumps(self, description: str) -> bytes:
        """The file's contents."""
        from google.protobuf.message import EncodeError

        self._model.doc_string = description
        for domain, version in _OPSETS.items():
            self._model.opset_import.add(domain=domain, version=version)
        try:
            if len(contents := self._model.SerializeToString(deterministic=True)) <= MAX_BYTES:
                return bytes(contents)
        except (EncodeError, ValueError):  # Some builds of protobuf stop at the limit themselves.
            pass
        raise cannot_hold(
            f"a model of more than {MAX_BYTES:,} bytes", "Save fewer rounds, as in booster[:n]."
        )

    def _new_name(self, stem: str) -> str:
        return self.free_name(f"{stem}_{next(self._numbers)}")

    def _constant(self, values: ArrayLike) -> str:
        tensor = _tensor(np.asarray(values))
        key = tensor.SerializeToString()
        if key not in self._constants:
            tensor.name = self._constants[key] = self._new_name("constant")
            self._graph.initializer.append(tensor)
        return self._constants[key]


def _tensor(values: NDArray[Any]) -> Any:
    return onnx.numpy_helper.from_array(values)


def _type_code(dtype: DTypeLike) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _declared(name: str, dtype: DTypeLike, shape: Sequence[str | int], meaning: str = "") -> Any:
    return onnx.helper.make_tensor_value_info(name, _type_code(dtype), shape, meaning)
