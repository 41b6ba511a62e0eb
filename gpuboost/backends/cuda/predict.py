"""Prediction on a GPU. The kernel is in predict.cu."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpuboost.backends.cuda.source import Arguments, Source
from gpuboost.backends.stages import predict as rules
from gpuboost.backends.stages.predict import RankedForest
from gpuboost.layout import EVERY_OUTPUT, Array, SparseValues, Values

if TYPE_CHECKING:
    from gpuboost.backends.cuda.backend import CudaBackend

BLOCK_ROWS = (256, 128, 64, 32)
TILE_BYTES = 32 * 1024  # Several blocks then fit a multiprocessor, beside a cache for the nodes.
MAX_TILE_BYTES = 48 * 1024

_sources: dict[tuple[str, bool], str] = {}  # By parameters, and whether there are vector trees.


class CudaPrediction:
    def __init__(self, backend: CudaBackend) -> None:
        self._runtime = backend.runtime

    def accepts(self, n_columns: int) -> bool:
        return _tile_bytes(n_columns, BLOCK_ROWS[-1]) <= MAX_TILE_BYTES

    def add_margins(
        self, forest: RankedForest, trees: range, values: Values, margins: Array, first_row: int
    ) -> None:
        n_outputs, stride = margins.shape
        cells = margins.reshape(-1)[first_row:]
        self._launch(forest, trees, values, cells, n_outputs, stride, None)

    def find_leaves(
        self, forest: RankedForest, trees: range, values: Values, leaves: Array, first_row: int
    ) -> None:
        self._launch(forest, trees, values, None, 0, 0, leaves[first_row:])

    def _launch(
        self, forest: RankedForest, trees: range, values: Values, *outputs: Array | int | None
    ) -> None:
        forest = forest._replace(trees=forest.trees[trees.start : trees.stop])
        bound = Arguments((forest, values))
        key = bound.parameters, len(forest.vectors) > 0
        if key not in _sources:
            _sources[key] = predict_source(forest, values)
        n_columns = len(forest.features)
        fitting = (rows for rows in BLOCK_ROWS if _tile_bytes(n_columns, rows) <= TILE_BYTES)
        rows = next(fitting, BLOCK_ROWS[-1])
        self._runtime.kernel(_sources[key], "predict")(
            -(-values.n_rows // rows),
            rows,
            n_columns,
            len(trees),
            *outputs,
            *bound.values,
            shared=_tile_bytes(n_columns, rows),
        )


def _tile_bytes(n_columns: int, rows: int) -> int:
    return (n_columns + 1) // 2 * 4 * rows


def predict_source(forest: RankedForest, values: Values) -> str:
    source, bound = Source(), Arguments((forest, values))
    source.constants(MISSING_RANK=rules.MISSING_RANK, SET_FLAG=rules.SET_FLAG)
    source.constants(EVERY_OUTPUT=EVERY_OUTPUT, HAS_VECTORS=len(forest.vectors) > 0)
    source.function(rules.rank_of, forest, 0, 0.0, name="rank_of")
    source.function(rules.in_set, forest, 0, 0, name="in_set")
    source.function(rules.absent_value, 0.0, True, name="absent_value")
    source.function(rules.entry_value, values, 0, True, name="entry_value")
    source.file("predict.cu")
    rank_row = "rank_sparse" if isinstance(values, SparseValues) else "rank_dense"
    # With vectors, the compiler would spill registers to fit more blocks.
    bounds = f"{BLOCK_ROWS[0]}, 1" if len(forest.vectors) else BLOCK_ROWS[0]
    source.append(
        f'extern "C" __global__ void __launch_bounds__({bounds})\n'
        "predict(int n_columns, int n_trees, double* margins, int n_outputs, long long stride,\n"
        f"        int* leaves, {bound.parameters}) {{\n"
        "    extern __shared__ unsigned tile[];\n"
        "    [&](const auto& forest, const auto& values) {\n"
        "        const auto rank_row = [&](long long row, Ranks ranks) {\n"
        f"            {rank_row}(forest, n_columns, values, row, ranks);\n"
        "        };\n"
        "        predict_rows(forest, rank_row, values.n_rows, n_trees, margins, n_outputs,\n"
        "                     stride, leaves, tile);\n"
        f"    }}({bound.call});\n"
        "}\n"
    )
    return source.text
