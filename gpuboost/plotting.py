"""Plots of importance, of a tree and of learning curves. All but one need Matplotlib alone."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboost.interpret import booster_of
from gpuboost.model.captions import node_label, short_number, shorten
from gpuboost.model.dump import DotStyle, Node, as_dot, read_tree
from gpuboost.model.feature_map import FeatureMap, mapped

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Names come from users' data, so "$" and "\" in them are never markup.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
MOST_BARS = 500
MOST_TIPS = 128

TREE_FONT_SIZE = 9
CHARACTER_INCHES = 0.075
LINE_INCHES = 0.15
SPLIT_COLOUR, CUT_COLOUR, RAISES_COLOUR, LOWERS_COLOUR = "#f2f2f2", "white", "#fde0c5", "#cfe3f3"
VECTOR_COLOUR = "#e4f0d9"


def plot_importance(
    booster: Any,
    ax: Axes | None = None,
    height: float = 0.7,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    title: str | None = "Feature importance",
    xlabel: str | None = None,
    ylabel: str | None = None,
    fmap: FeatureMap = "",
    importance_type: str = "weight",
    max_num_features: int | None = None,
    grid: bool = True,
    show_values: bool = True,
    values_format: str | None = None,
    **bar_options: Any,
) -> Axes:
    """Draw a bar for each used feature, the largest on top.

    Parameters
    ----------
    booster : Booster, fitted estimator or dict
        The model, or scores by name such as `Booster.get_score` gives.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default a new figure, as tall as the bars need.
    importance_type : str, default "weight"
        "weight", "gain", "cover", "total_gain" or "total_cover", as in `Booster.get_score`.
    max_num_features : int, optional
        How many of the largest to draw. It is needed above 500 features.
    height : float, default 0.7
        A bar's share of its row.
    xlim, ylim : tuple of (float, float), optional
        The limits of the axes.
    title, xlabel, ylabel : str, optional
        Plain text around the plot. `xlabel` defaults to the type of importance.
    grid : bool, default True
        Whether to draw vertical grid lines.
    show_values : bool, default True
        Whether to write each score beside its bar.
    values_format : str, optional
        A pattern for those scores, such as "{v:.2f}".
    fmap : str or path, optional
        A feature map, as in `Booster.get_score`.
    **bar_options
        Passed to Matplotlib's `barh`, such as `color`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not isinstance(booster, Mapping):
        booster = booster_of(booster).get_score(fmap, importance_type)
        xlabel = importance_type.replace("_", " ") if xlabel is None else xlabel
    scores = {name: v if np.ndim(v) == 0 else np.abs(v).sum() for name, v in booster.items()}
    if not scores:
        raise ValueError("booster has no splits, so no feature has any importance to plot.")
    names = sorted(scores, key=lambda name: -abs(scores[name]))
    if max_num_features is not None:
        names = names[: _whole_number("max_num_features", max_num_features, 1)]
    if len(names) > MOST_BARS:
        raise ValueError(
            f"{len(names)} bars are too many to read. Set max_num_features to {MOST_BARS} or less."
        )
    values = [scores[name] for name in names]

    ax = ax or _new_axes(7.0, 1.3 + 0.27 * len(names))
    bars = ax.barh(range(len(names)), values, height=height, **bar_options)
    ax.set_yticks(range(len(names)), [shorten(name) for name in names], **PLAIN)
    if show_values:
        labels = [
            short_number(v) if values_format is None else values_format.format(v=v) for v in values
        ]
        ax.bar_label(bars, labels, padding=3, fontsize="small", **PLAIN)
        ax.margins(x=0.15)
    ax.set_ylim(ylim or (len(names) - 0.4, -0.6))
    if xlim is not None:
        ax.set_xlim(xlim)
    _finish(ax, title, xlabel, ylabel)
    if grid:
        ax.grid(axis="x", alpha=0.3)
    return ax


def plot_tree(
    booster: Any,
    fmap: FeatureMap = "",
    num_trees: int | None = None,
    rankdir: str | None = None,
    ax: Axes | None = None,
    with_stats: bool = False,
    tree_idx: int = 0,
    *,
    max_depth: int | None = 6,
    yes_color: str | None = None,
    no_color: str | None = None,
    condition_node_params: Mapping[str, Any] | None = None,
    leaf_node_params: Mapping[str, Any] | None = None,
) -> Axes:
    """Draw one tree from left to right, without Graphviz.

    Of a long vector in a leaf, the values of greatest size are drawn.

    Parameters
    ----------
    booster : Booster or fitted estimator
        The model.
    tree_idx : int, default 0
        Which tree, counted from 0.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default a new figure, as large as the tree needs.
    max_depth : int or None, default 6
        Splits this far below the root are drawn as dashed boxes. None draws every level.
    with_stats : bool, default False
        Whether to add each split's gain and each node's cover.
    num_trees : int, optional
        XGBoost's older name for `tree_idx`.
    rankdir : str, optional
        Changes nothing here. `to_graphviz` can draw in other directions.
    fmap : str or path, optional
        A feature map, as in `Booster.get_dump`.
    yes_color, no_color : str, optional
        The colours of the branches on which a condition holds, and on which it does not.
    condition_node_params, leaf_node_params : dict, optional
        Graphviz attributes of the splits and of the leaves. Only "fillcolor" is used here.

    Returns
    -------
    matplotlib.axes.Axes
    """
    index, nodes = _read(booster, tree_idx if num_trees is None else num_trees, fmap, "plot_tree")
    depth = full_depth = max(node.depth for node in nodes.values())
    if max_depth is not None:
        depth = min(depth, _whole_number("max_depth", max_depth, 1))
    heights, n_tips = _place(nodes, depth)
    if n_tips > MOST_TIPS:
        raise ValueError(
            f"tree {index} would end in {n_tips} boxes, and at most {MOST_TIPS} can be read. "
            "Lower max_depth, or use Booster.trees_to_dataframe."
        )

    labels = {number: node_label(nodes[number], with_stats) for number in heights}
    widths = np.zeros(depth + 1)
    for number, label in labels.items():
        longest = max(map(len, label.split("\n")))
        widths[nodes[number].depth] = max(widths[nodes[number].depth], longest * CHARACTER_INCHES)
    gap, row = 1.25, 0.2 + LINE_INCHES * max(label.count("\n") + 1 for label in labels.values())
    ends = np.cumsum(widths + gap)
    centres = ends - (widths + gap) / 2
    ax = ax or _new_axes(ends[-1], 0.5 + row * n_tips)
    ax.set(xlim=(0, ends[-1]), ylim=(n_tips - 0.5, -0.5))
    ax.set_axis_off()
    cut = f", to depth {depth} of {full_depth}" if depth < full_depth else ""
    ax.set_title(f"Tree {index}{cut}", **PLAIN)
    scale = _fit(ax, ends[-1], row * n_tips)
    text = {"va": "center", "fontsize": TREE_FONT_SIZE * scale, **PLAIN}

    for number, y in heights.items():
        node = nodes[number]
        x, is_cut = centres[node.depth], node.feature is not None and node.depth == depth
        colour = CUT_COLOUR if is_cut else SPLIT_COLOUR
        if node.feature is None:
            colour = (leaf_node_params or {}).get("fillcolor", _leaf_colour(node.value))
        elif not is_cut:
            colour = (condition_node_params or {}).get("fillcolor", colour)
        box = {"boxstyle": "round", "fc": colour, "ec": "0.45", "ls": "--" if is_cut else "-"}
        ax.text(x, y, labels[number], ha="center", bbox=box, **text)
        if node.feature is None or is_cut:
            continue
        fork = ends[node.depth] - gap / 2 + 0.2
        for answer, child, line in (("yes", node.yes, yes_color), ("no", node.no, no_color)):
            path = [x, fork, fork, centres[node.depth + 1]], [y, y, heights[child], heights[child]]
            ax.plot(*path, color=line or "0.6", linewidth=1)
            note = {**text, "va": "bottom", "fontsize": (TREE_FONT_SIZE - 1) * scale}
            answer += ", missing" if child == node.missing else ""
            ax.text(fork + 0.05, heights[child], answer, color="0.3", **note)
    return ax


def to_graphviz(
    booster: Any,
    fmap: FeatureMap = "",
    num_trees: int | None = None,
    rankdir: str | None = None,
    yes_color: str | None = None,
    no_color: str | None = None,
    condition_node_params: Mapping[str, Any] | None = None,
    leaf_node_params: Mapping[str, Any] | None = None,
    with_stats: bool = False,
    tree_idx: int = 0,
    **graph_attributes: Any,
) -> Any:
    """One whole tree as a Graphviz graph, which a notebook shows and `render` writes to a file.

    This needs the graphviz package, and drawing needs Graphviz's programs too.

    Parameters
    ----------
    booster : Booster or fitted estimator
        The model.
    fmap : str or path, optional
        A feature map, as in `Booster.get_dump`.
    num_trees : int, optional
        XGBoost's older name for `tree_idx`.
    rankdir : {"TB", "LR", "BT", "RL"}, optional
        The direction in which the tree grows. By default, from the top to the bottom.
    yes_color, no_color : str, optional
        The colours of the edges on which a condition holds (blue), and on which it does not (red).
    condition_node_params, leaf_node_params : dict, optional
        Graphviz attributes of the splits and of the leaves, such as `{"shape": "box"}`.
    with_stats : bool, default False
        Whether to add each split's gain and each node's cover.
    tree_idx : int, default 0
        Which tree, counted from 0.
    **graph_attributes
        Graphviz attributes of the graph, such as `size="8,8"`.

    Returns
    -------
    graphviz.Source
    """
    try:
        from graphviz import Source
    except ImportError as error:
        raise ImportError(
            "to_graphviz needs the graphviz package. Run: pip install graphviz. Or use plot_tree."
        ) from error
    if num_trees is not None and tree_idx not in (0, num_trees):
        raise ValueError("num_trees is an older name for tree_idx. Give tree_idx alone.")
    nodes = _read(booster, tree_idx if num_trees is None else num_trees, fmap, "to_graphviz")[1]
    style = DotStyle(
        graph={"rankdir": rankdir or "TB", **graph_attributes},
        split=condition_node_params or {},
        leaf=leaf_node_params or {},
        yes={"color": yes_color or "#0000FF"},
        no={"color": no_color or "#FF0000"},
        names_categories=True,
    )
    return Source(as_dot(iter(nodes.values()), with_stats, style))


def plot_learning_curves(
    results: Any, *, metric: str | None = None, ax: Axes | None = None, title: str | None = None
) -> Axes:
    """Draw one metric against the round, with a line for each data set.

    Parameters
    ----------
    results : dict, fitted estimator or DataFrame
        The dict that `train` fills as `evals_result`, an estimator fitted with an evaluation set,
        or what `cv` returns, whose deviations are drawn as bands.
    metric : str, optional
        Which metric. By default the last one, which early stopping watches.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default a new figure.
    title : str, optional
        Plain text above the plot.

    Returns
    -------
    matplotlib.axes.Axes
    """
    curves = _curves(results)
    metrics = list(dict.fromkeys(name for _, name in curves))
    if not metrics:
        raise ValueError(
            "results holds no metrics. Give train both evals and evals_result, give an "
            "estimator's fit an eval_set, or pass what cv returns."
        )
    metric = metrics[-1] if metric is None else metric
    if metric not in metrics:
        raise ValueError(f"metric must be one of {metrics}, which were recorded, not {metric!r}.")
    ax = ax or _new_axes(6.5, 4.0)
    lines = {}
    for (data, name), (means, deviations) in curves.items():
        if name == metric:
            lines[data] = line = ax.plot(means, marker="o" if len(means) == 1 else None)[0]
            if deviations is not None:
                band = range(len(means)), means - deviations, means + deviations
                ax.fill_between(*band, color=line.get_color(), alpha=0.2, linewidth=0)
    # Matplotlib leaves out labels that start with "_", so the names are put in afterwards.
    legend = ax.legend(list(lines.values()), ["data"] * len(lines), frameon=False)
    for entry, data in zip(legend.get_texts(), lines, strict=True):
        entry.set(text=shorten(data), **PLAIN)
    ax.locator_params(axis="x", integer=True)
    ax.grid(alpha=0.3)
    _finish(ax, title, "round", metric)
    return ax


def _curves(results: Any) -> dict[tuple[str, str], tuple[Any, Any]]:
    """(means, deviations or None) by (data set, metric)."""
    if hasattr(type(results), "evals_result"):
        results = results.evals_result()
    if not hasattr(results, "items"):
        raise TypeError(
            "results must be train's evals_result, a fitted estimator or what cv returns, "
            f"not {type(results).__name__}."
        )
    curves: dict[tuple[str, str], tuple[Any, Any]] = {}
    for key, entry in results.items():
        if isinstance(entry, Mapping):
            for metric, scores in entry.items():
                array = np.asarray(scores, np.float64)
                curves[key, metric] = (
                    (array[:, 0], array[:, 1]) if array.ndim == 2 else (array, None)
                )
        elif str(key).endswith("-mean"):
            stem = key.removesuffix("-mean")
            data, _, metric = stem.partition("-")
            deviations = np.asarray(results[f"{stem}-std"]) if f"{stem}-std" in results else None
            curves[data, metric] = np.asarray(entry), deviations
    return curves


def _read(booster: Any, tree: int, fmap: FeatureMap, purpose: str) -> tuple[int, dict[int, Node]]:
    """A user's choice of tree once it is checked, and its nodes by number."""
    model, types = mapped(booster_of(booster)._model, fmap)
    index, n_trees = _whole_number("tree_idx", tree, 0), len(model.forest(purpose).trees)
    if index >= n_trees:
        raise ValueError(f"tree_idx is {index}, but the model has {n_trees} trees, counted from 0.")
    return index, {node.number: node for node in read_tree(model, index, purpose, types)}


def _place(nodes: dict[int, Node], depth: int) -> tuple[dict[int, float], int]:
    """Each drawn node's height, and the number of tips. "Yes" lies above "no"."""
    heights: dict[int, float] = {}
    splits, waiting = [], [0]
    while waiting:
        node = nodes[waiting.pop()]
        if node.feature is None or node.depth == depth:
            heights[node.number] = len(heights)
        else:
            splits.append(node)
            waiting += [node.no, node.yes]
    n_tips = len(heights)
    for node in reversed(splits):
        heights[node.number] = (heights[node.yes] + heights[node.no]) / 2
    return heights, n_tips


def _leaf_colour(value: float | list[float]) -> str:
    if isinstance(value, list):
        return VECTOR_COLOUR
    return RAISES_COLOUR if value > 0 else LOWERS_COLOUR


def _fit(ax: Axes, width: float, height: float) -> float:
    """The factor on type sizes with which a drawing of that many inches fits the axes."""
    if ax.get_label() == __name__:
        return 1.0
    room = ax.get_window_extent()
    return min(1.0, room.width / ax.figure.dpi / width, room.height / ax.figure.dpi / height)


def _whole_number(name: str, value: Any, least: int) -> int:
    if not hasattr(value, "__index__") or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return operator.index(value)


def _new_axes(width: float, height: float) -> Axes:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need Matplotlib. Run: pip install matplotlib") from error
    return pyplot.figure(figsize=(width, height), layout="constrained").add_subplot(label=__name__)


def _finish(ax: Axes, title: str | None, xlabel: str | None, ylabel: str | None) -> None:
    ax.set_title(title or "", **PLAIN)
    ax.set_xlabel(xlabel or "", **PLAIN)
    ax.set_ylabel(ylabel or "", **PLAIN)
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)
