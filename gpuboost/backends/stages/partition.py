"""Sending a row to a child, by its bins."""

from __future__ import annotations

from gpuboost.backends.stages.growing import Growth
from gpuboost.backends.stages.histogram import Features
from gpuboost.layout import MISSING_BIN, Page
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import only_if


@portable
def bin_at(features: Features, page: Page, feature: int, row: int) -> int:
    """`row` is counted from the page's first."""
    place = features.places[feature]
    if place >= 0:
        return page.narrow[place * page.n_rows + row]
    return page.wide[~place * page.n_rows + row]


@portable
def child_of(growth: Growth, features: Features, page: Page, node: int, row: int) -> int:
    return child_for_bin(growth, node, bin_at(features, page, growth.nodes[node].feature, row))


@portable
def child_for_bin(growth: Growth, node: int, bin: int) -> int:
    branch = growth.nodes[node]
    if bin == MISSING_BIN:
        return branch.left + 1 - branch.default_left
    if branch.category_count == 0:
        return branch.left + int(bin > growth.splits[node].bin)
    low, size = branch.category_start, branch.category_count
    while size > 1:
        half = size >> 1
        low += only_if(growth.categories[low + half] < bin, half)
        size -= half
    return branch.left + int(growth.categories[low] == bin - 1)
