"""A model's trees as a table, text, JSON or Graphviz source, in XGBoost's layouts.

"Yes" is the child for which the condition holds: the left one for `value < threshold`, and the
right one for a set of categories. A leaf's value includes its tree's weight, and in a vector tree
it is a list with a number for each output.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuboost.layout import EVERY_OUTPUT, LEAF, VectorTree
from gpuboost.model.linear import Linear
from gpuboost.model.model import Model

DOT_LINE = 4  # The numbers of a vector on one line of a Graphviz label.


class Node(NamedTuple):
    """A node in a user's terms. `feature` is None for a leaf."""

    number: int
    depth: int
    feature: str | None
    threshold: float
    codes: list[int] | None
    categories: list[Any] | None  # The codes' values.
    yes: int
    no: int
    missing: int
    value: float | list[float]
    gain: float
    cover: float


def read_tree(model: Model, index: int, purpose: str) -> Iterator[Node]:
    """One tree's nodes, depth first, left before right."""
    forest, schema = model.forest(purpose), model.schema
    tree, weight = forest.trees[index], forest.weights[index]
    fields = {name: tree.nodes[name].tolist() for name in tree.nodes.dtype.names}
    unweighted = tree.values if isinstance(tree, VectorTree) else tree.nodes["value"]
    with np.errstate(all="ignore"):
        values = (weight * unweighted).tolist()
    other = "(other)" if schema.has_other and schema.coding != "codes" else None
    waiting = [(0, 0)]
    while waiting:
        number, depth = waiting.pop()
        feature, left = fields["feature"][number], fields["left"][number]
        codes = categories = None
        if feature != LEAF:
            waiting += [(left + 1, depth + 1), (left, depth + 1)]
            if count := fields["category_count"][number]:
                codes = tree.categories[fields["category_start"][number] :][:count].tolist()
                known: Sequence[Any] = schema.categorical.get(feature, ())
                categories = [known[code] if code < len(known) else other or code for code in codes]
        yield Node(
            number=number,
            depth=depth,
            feature=None if feature == LEAF else schema.name(feature),
            threshold=fields["threshold"][number],
            codes=codes,
            categories=categories,
            yes=left + 1 if codes else left,
            no=left if codes else left + 1,
            missing=left if fields["default_left"][number] else left + 1,
            value=values[number],
            gain=fields["gain"][number],
            cover=fields["cover"][number],
        )


def tree_table(model: Model) -> dict[str, Any]:
    """Columns with a row for each node. As in XGBoost, a leaf's value stands under "Gain".

    A vector leaf has a row for each output, and the "Target" of a vector tree's split is NaN.
    """
    forest = model.forest("trees_to_dataframe")
    rows: list[tuple[int, Node]] = []
    targets: list[float] = []
    for tree, output in enumerate(forest.outputs):
        for node in sorted(read_tree(model, tree, "trees_to_dataframe")):
            if node.feature is None and isinstance(node.value, list):
                rows += [(tree, node._replace(value=value)) for value in node.value]
                targets += range(len(node.value))
            else:
                rows.append((tree, node))
                targets.append(math.nan if output == EVERY_OUTPUT else output)

    def links(field: str) -> list[str | None]:
        return [None if n.feature is None else f"{tree}-{getattr(n, field)}" for tree, n in rows]

    nodes = [node for _, node in rows]
    return {
        "Tree": np.array([tree for tree, _ in rows], np.int64),
        "Target": np.array(targets, np.float64 if forest.n_vector_trees else np.int64),
        "Node": np.array([node.number for node in nodes], np.int64),
        "ID": [f"{tree}-{node.number}" for tree, node in rows],
        "Feature": ["Leaf" if node.feature is None else node.feature for node in nodes],
        "Split": np.array(
            [math.nan if n.feature is None or n.codes else n.threshold for n in nodes]
        ),
        "Yes": links("yes"),
        "No": links("no"),
        "Missing": links("missing"),
        "Gain": np.array([node.value if node.feature is None else node.gain for node in nodes]),
        "Cover": np.array([node.cover for node in nodes]),
        "Category": np.fromiter((node.codes for node in nodes), object, len(nodes)),
    }


def dump(model: Model, with_stats: bool, dump_format: str) -> list[str]:
    """A string for each tree, or one for a linear model."""
    writers = {"text": _as_text, "json": _as_json, "dot": _as_dot}
    if dump_format not in writers:
        raise ValueError(f"dump_format must be 'text', 'json' or 'dot', not {dump_format!r}.")
    if isinstance(model.learner, Linear) and dump_format != "dot":
        parts = {
            "bias": model.learner.bias.tolist(),
            "weight": model.learner.weights.ravel().tolist(),
        }
        if dump_format == "json":
            return [json.dumps(parts)]
        return ["".join(f"{line}\n" for name in parts for line in [f"{name}:", *parts[name]])]
    purpose = f"dump_format={dump_format!r}"
    trees = range(len(model.forest(purpose).trees))
    return [writers[dump_format](read_tree(model, tree, purpose), with_stats) for tree in trees]


def joined(trees: list[str], dump_format: str) -> str:
    """The strings of `dump` as one document."""
    if dump_format == "json":
        return "[\n" + ",\n".join(trees) + "\n]\n"
    return "".join(f"booster[{index}]:\n{tree}" for index, tree in enumerate(trees))


def _stats(node: Node, with_stats: bool) -> dict[str, float]:
    if not with_stats:
        return {}
    return (
        {"cover": node.cover} if node.feature is None else {"gain": node.gain, "cover": node.cover}
    )


def _condition(node: Node) -> str:
    if node.codes:
        return f"{node.feature}:{{{','.join(map(str, node.codes))}}}"
    return f"{node.feature}<{node.threshold!r}"


def _as_text(nodes: Iterator[Node], with_stats: bool) -> str:
    lines = []
    for node in nodes:
        text = f"leaf={node.value!r}"
        if node.feature is not None:
            text = f"[{_condition(node)}] yes={node.yes},no={node.no},missing={node.missing}"
        stats = "".join(f",{name}={value!r}" for name, value in _stats(node, with_stats).items())
        lines.append("\t" * node.depth + f"{node.number}:{text}{stats}\n")
    return "".join(lines)


def _as_json(nodes: Iterator[Node], with_stats: bool) -> str:
    """Written node by node, since `json.dumps` of the nested tree would limit its depth."""
    parts: list[str] = []
    n_open = 0
    for node in nodes:
        if parts and not parts[-1].endswith("["):
            parts.append("]}" * (n_open - node.depth) + ", ")
            n_open = node.depth
        stats = _stats(node, with_stats)
        if node.feature is None:
            parts.append(json.dumps({"nodeid": node.number, "leaf": node.value, **stats}))
            continue
        head = json.dumps({"nodeid": node.number, "depth": node.depth, "split": node.feature})
        # JSON has no word for infinity, but parsers read a number too large as one.
        condition = json.dumps(node.codes or node.threshold).replace("Infinity", "1e999")
        tail = json.dumps({"yes": node.yes, "no": node.no, "missing": node.missing, **stats})
        parts.append(f'{head[:-1]}, "split_condition": {condition}, {tail[1:-1]}, "children": [')
        n_open += 1
    return "".join(parts) + "]}" * n_open


def _wrapped(value: float | list[float]) -> str:
    if not isinstance(value, list):
        return repr(value)
    lines = (value[first : first + DOT_LINE] for first in range(0, len(value), DOT_LINE))
    return "[" + ",\n".join(", ".join(map(repr, line)) for line in lines) + "]"


def _as_dot(nodes: Iterator[Node], with_stats: bool) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "&": "&amp;"})
    lines = ["digraph {"]
    for node in nodes:
        text = f"leaf={_wrapped(node.value)}" if node.feature is None else _condition(node)
        text += "".join(f"\n{name}={value!r}" for name, value in _stats(node, with_stats).items())
        lines.append(f'    {node.number} [label="{text.translate(escapes)}"]')
        if node.feature is not None:
            for answer, child in (("yes", node.yes), ("no", node.no)):
                label = f"{answer}, missing" if child == node.missing else answer
                lines.append(f'    {node.number} -> {child} [label="{label}"]')
    return "\n".join([*lines, "}\n"])
