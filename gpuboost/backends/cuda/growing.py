"""Choosing the nodes to split on a GPU. The kernel is in growing.cu."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gpuboost.backends.cuda.examples import GROWTH, INTS, LONGS, declare
from gpuboost.backends.cuda.source import Arguments, Pointer, Source
from gpuboost.backends.stages import best_first, nodes
from gpuboost.backends.stages.best_first import RANKED, Ranking
from gpuboost.backends.stages.growing import STATE, Growth

if TYPE_CHECKING:
    from gpuboost.backends.cuda.backend import CudaBackend

THREADS = 256
MOST_SPARE_BYTES = 2**32


def choose_source(split: Any, arguments: tuple[Any, ...]) -> str:
    if (key := ("choose", Arguments(arguments).kinds)) not in split.derived:
        split.derived[key] = _print_source(split, arguments)
    return split.derived[key]


def _print_source(split: Any, arguments: tuple[Any, ...]) -> str:
    source, spread = Source().constants(THREADS=THREADS), Arguments(arguments)
    ranking = Ranking(LONGS, Pointer(RANKED), Pointer(RANKED), Pointer(RANKED), INTS, LONGS)
    calls: list[tuple[Any, ...]] = [
        (nodes.priority, GROWTH, 0),
        (nodes.room_for_pairs, GROWTH),
        (nodes.end_step, GROWTH, 0, 0),
        (best_first.find_gap, GROWTH, ranking, 0),
        (best_first.merge, GROWTH, ranking, 0),
        (best_first.merged_length, GROWTH, ranking),
        (best_first.settle, ranking, 0),
        (best_first.is_leaf_at, ranking, 0),
        (best_first.room_for_leaves, GROWTH, 0),
        (best_first.take_leaf, GROWTH, ranking, 0, 0),
        (best_first.end_ranked_step, GROWTH, ranking, 0, 0, 0),
    ]
    declare(source.record("State", STATE), [GROWTH, ranking], calls)
    name = source.function(split, GROWTH, 0, 0, *arguments)
    source.file("block.cuh").file("growing.cu")
    source.append(
        'extern "C" __global__ void __launch_bounds__(THREADS, 1)\n'
        f"choose_nodes(Growth growth, Ranking ranking, {spread.parameters}) {{\n"
        "    choose(growth, ranking, [&](long long node, long long pair) {\n"
        f"        {name}(growth, node, pair, {spread.call});\n"
        "    });\n"
        "}\n"
    )
    return source.text


class CudaGrowing:
    most_trees, routes_every_row = 256, True

    def __init__(self, backend: CudaBackend) -> None:
        self._runtime = backend.runtime

    def spare_bytes(self, reserved: int = 0) -> int:
        return min((self._runtime.free_bytes() - reserved) // 4, MOST_SPARE_BYTES)

    def choose(self, growth: Growth, ranking: Ranking, split: Any, *arguments: Any) -> None:
        kernel = self._runtime.kernel(choose_source(split, arguments), "choose_nodes")
        kernel(1, THREADS, growth, ranking, *Arguments(arguments).values)
