"""A model's trees as a table, text, JSON or Graphviz source, in XGBoost's layouts.

"Yes" is the child for which the condition holds: the left one for `value < threshold`, and the
right one for a set of categories. A leaf's value includes its tree's weight, and in a vector tree
it is a list with a number for each output.

`types` are a feature map's. They change how a split is written, and not where its values go.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuboost.layout import EVERY_OUTPUT, LEAF, VectorTree
from gpuboost.model.linear import Linear
from gpuboost.model.model import Model

DOT_LINE = 4  # The numbers of a vector, or the categories, on one line of a Graphviz label.
DOT_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "&": "&amp;"})

Types = Mapping[int, str] | None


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
    is_indicator: bool = False  # If so, the condition is that the feature is 1.


class DotStyle(NamedTuple):
    """Graphviz attributes for the whole graph, for each kind of node and for each kind of edge."""

    graph: Mapping[str, Any] = {}
    split: Mapping[str, Any] = {}
    leaf: Mapping[str, Any] = {}
    yes: Mapping[str, Any] = {}
    no: Mapping[str, Any] = {}
    names_categories: bool = False  # In place of their codes.


def read_tree(model: Model, index: int, purpose: str, types: Types = None) -> Iterator[Node]:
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
        node = Node(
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
        yield _as_type(node, types[feature]) if types and feature in types else node


def _as_type(node: Node, kind: str) -> Node:
    """A split on whole numbers or on an indicator. An indicator that is not 1 is 0 or missing."""
    if kind == "int" and math.isfinite(node.threshold):
        return node._replace(threshold=math.ceil(node.threshold))
    yes, no = (node.yes, node.no) if node.threshold > 1 else (node.no, node.yes)
    if kind == "i" and (0 < node.threshold <= 1 or node.missing == no):
        return node._replace(yes=yes, no=no, is_indicator=True)
    return node


def split_values(model: Model, types: Types, name: str) -> list[float]:
    """The finite thresholds of all splits on one feature."""
    purpose = "get_split_value_histogram"
    if not isinstance(name, str):
        raise TypeError(f"feature must be a name, such as {model.schema.name(0)!r}, not {name!r}.")
    if name in map(model.schema.name, model.schema.categorical):
        raise ValueError(
            f"Feature {name!r} is categorical, so it doesn't have split values. "
            "trees_to_dataframe lists the categories of its splits."
        )
    return [
        node.threshold
        for tree in range(len(model.forest(purpose).trees))
        for node in read_tree(model, tree, purpose, types)
        if node.feature == name and math.isfinite(node.threshold)
    ]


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


def dump(model: Model, with_stats: bool, dump_format: str, types: Types = None) -> list[str]:
    """A string for each tree, or one for a linear model."""
    writers: dict[str, Any] = {"text": _as_text, "json": _as_json, "dot": as_dot}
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
    purpose, write = f"dump_format={dump_format!r}", writers[dump_format]
    trees = range(len(model.forest(purpose).trees))
    return [write(read_tree(model, tree, purpose, types), with_stats) for tree in trees]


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
    return str(node.feature) if node.is_indicator else f"{node.feature}<{node.threshold!r}"


def _children(node: Node) -> dict[str, int]:
    children = {"yes": node.yes, "no": node.no}
    return children if node.is_indicator else children | {"missing": node.missing}


def _as_text(nodes: Iterator[Node], with_stats: bool) -> str:
    lines = []
    for node in nodes:
        text = f"leaf={node.value!r}"
        if node.feature is not None:
            children = ",".join(f"{name}={child}" for name, child in _children(node).items())
            text = f"[{_condition(node)}] {children}"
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
        condition = "" if node.is_indicator else f', "split_condition": {condition}'
        tail = json.dumps({**_children(node), **stats})
        parts.append(f'{head[:-1]}{condition}, {tail[1:-1]}, "children": [')
        n_open += 1
    return "".join(parts) + "]}" * n_open


def _wrapped(items: Sequence[Any]) -> str:
    lines = (items[first : first + DOT_LINE] for first in range(0, len(items), DOT_LINE))
    return ",\n".join(", ".join(map(str, line)) for line in lines)


def _attributes(attributes: Mapping[str, Any]) -> str:
    def quoted(text: Any) -> str:
        return f'"{str(text).translate(DOT_ESCAPES)}"'

    pairs = attributes.items()
    return " ".join(f"{k if k.isidentifier() else quoted(k)}={quoted(v)}" for k, v in pairs)


def as_dot(nodes: Iterator[Node], with_stats: bool, style: DotStyle | None = None) -> str:
    """One tree as source for Graphviz."""
    style = style or DotStyle()
    lines = ["digraph {", *([f"    graph [{_attributes(style.graph)}]"] if style.graph else [])]
    for node in nodes:
        if node.feature is None:
            value = f"[{_wrapped(node.value)}]" if isinstance(node.value, list) else node.value
            text, look = f"leaf={value}", style.leaf
        elif node.categories and style.names_categories:
            text, look = f"{node.feature}:{{{_wrapped(node.categories)}}}", style.split
        else:
            text, look = _condition(node), style.split
        text += "".join(f"\n{name}={value!r}" for name, value in _stats(node, with_stats).items())
        lines.append(f"    {node.number} [{_attributes({'label': text, **look})}]")
        if node.feature is not None:
            for answer, child, look in (("yes", node.yes, style.yes), ("no", node.no, style.no)):
                label = f"{answer}, missing" if child == node.missing else answer
                lines.append(
                    f"    {node.number} -> {child} [{_attributes({'label': label, **look})}]"
                )
    return "\n".join([*lines, "}\n"])
