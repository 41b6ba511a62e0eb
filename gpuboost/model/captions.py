"""Names, numbers and nodes as text that is short enough for a plot."""

from __future__ import annotations

import numpy as np

from gpuboost.model.dump import Node

LONGEST_NAME = 40
NAMED_CATEGORIES = 4
SHOWN_OUTPUTS = 4


def shorten(name: object, longest: int = LONGEST_NAME) -> str:
    text = " ".join(str(name).split())
    return text if len(text) <= longest else f"{text[: longest - 6]}…{text[-5:]}"


def short_number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def _leaf_label(value: float | list[float]) -> str:
    if not isinstance(value, list):
        return f"{value:+.4g}"
    if len(value) <= SHOWN_OUTPUTS:
        return f"[{', '.join(f'{number:+.3g}' for number in value)}]"
    largest = np.argsort(-np.abs(value), kind="stable")[: SHOWN_OUTPUTS - 1]
    shown = ", ".join(f"{output}: {value[output]:+.3g}" for output in largest)
    return f"{shown}\nand {len(value) - len(largest):,} more outputs"


def node_label(node: Node, with_stats: bool) -> str:
    if node.feature is None:
        return _leaf_label(node.value) + (
            f"\ncover {short_number(node.cover)}" if with_stats else ""
        )
    name = shorten(node.feature, 28)
    space = "\n" if len(name) > 16 else " "
    if node.categories:
        named = [shorten(value, 14) for value in node.categories[:NAMED_CATEGORIES]]
        if rest := len(node.categories) - len(named):
            named.append(f"{rest} more")
        label = (
            f"{name}{space}= {named[0]}" if len(named) == 1 else f"{name} in\n{', '.join(named)}"
        )
    elif node.is_indicator:
        label = name
    elif node.threshold == -np.inf:
        label = f"{name} is missing" if node.missing == node.yes else f"{name} < -inf"
    else:
        digits = 12 if abs(node.threshold) >= 1e5 else 6  # Dates and times need them all.
        label = f"{name}{space}< {node.threshold:.{digits}g}"
    stats = f"\ngain {short_number(node.gain)}, cover {short_number(node.cover)}"
    return label + stats if with_stats else label
