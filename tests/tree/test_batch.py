"""A tree's bytes depend on its own spec, and not on the trees that grow beside it."""

import functools
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import gpuboost as gb
from emulator import emulated_cuda
from gpuboost.backends import select_backend
from gpuboost.backends.queue import Replay
from gpuboost.boosting import newton
from gpuboost.layout import EVERY_OUTPUT
from gpuboost.objectives.softmax import Softmax
from gpuboost.params import parse_params
from gpuboost.tree import grower
from gpuboost.tree.batch import Batch, TreeSpec
from gpuboost.tree.criteria.gini import Gini
from gpuboost.tree.criteria.newton import Newton
from gpuboost.tree.criteria.vector import Vector
from gpuboost.tree.grower import Grower
from gpuboost.tree.leaves import of_rows
from tests.problems import fit
from tests.trees import mixed, mixed_matrix, trees_of

N_ROWS, N_CLASSES = 300, 5
FEATURES, TARGET = mixed(N_ROWS)
LABELS = np.digitize(TARGET, [-1, 0.5, 1.5, 2.5])
SAMPLED = {"num_class": N_CLASSES, "subsample": 0.8, "colsample_bynode": 0.7}
VECTOR = {"multi_strategy": "multi_output_tree", "num_parallel_tree": N_CLASSES}


def matrix(form="dense"):
    if form == "pages":
        parts = np.array_split(FEATURES, 3), np.array_split(LABELS, 3)
        return gb.PagedDMatrix(lambda: zip(*parts, strict=True), page_rows=110)
    if form == "sparse":
        return gb.DMatrix(sparse.csr_matrix(np.where(abs(FEATURES) == 2, FEATURES, 0)), LABELS)
    return gb.DMatrix(FEATURES, LABELS) if form == "numbers" else mixed_matrix(FEATURES, LABELS)


@pytest.fixture
def fit_in_groups(monkeypatch):
    """A fit's bytes and log, where there is memory for `room` trees at once."""
    grow, sizes = Grower.grow, []
    monkeypatch.setattr(Grower, "grow", lambda self, s: sizes.append(len(s)) or grow(self, s))

    def result(room, params, form="dense"):
        monkeypatch.setattr(Batch, "room_for", lambda self, wanted, *_: min(wanted, room))
        form = "numbers" if params.get("tree_method") == "exact" else form
        dtrain, log, sizes[:] = matrix(form), {}, []
        evals = [(matrix("dense" if form == "dense" else "sparse"), "other")]
        booster = fit(params | {"nthread": N_CLASSES}, dtrain, 3, evals=evals, evals_result=log)
        assert max(sizes) == room
        return booster.save_raw(), log

    return result


@pytest.mark.parametrize("form", ["dense", "pages", "sparse"])
@pytest.mark.parametrize("params", [{}, VECTOR], ids=["scalar", "vector"])
def test_groups_of_any_size(fit_in_groups, form, params):
    one, some, every = (fit_in_groups(room, SAMPLED | params, form) for room in (1, 2, 5))
    assert one == some == every


@pytest.mark.parametrize(
    "params",
    [
        {"tree_method": "exact", "gamma": 1},
        {"max_depth": 0, "min_child_weight": 0.5},
        {"grow_policy": "lossguide", "max_leaves": 7},
        {"booster": "gbdt", "num_parallel_tree": 2},
        {"sampling_method": "gradient_based", "rate_drop": 0.5},
        VECTOR | {"tree_method": "exact", "max_depth": 7, "sketch_size": 2},
    ],
    ids=str,
)
def test_groups_of_other_trees(fit_in_groups, params):
    one, some, every = (fit_in_groups(room, SAMPLED | params) for room in (1, 2, 5))
    assert one == some == every


@pytest.mark.parametrize(
    ("form", "params"),
    [("dense", {}), ("pages", {}), ("sparse", {}), ("dense", {"tree_method": "exact"})],
    ids=str,
)
def test_groups_on_cuda(cuda, fit_in_groups, form, params):
    params = SAMPLED | params | {"max_depth": 2}
    assert fit_in_groups(3, params | {"device": "cuda"}, form) == fit_in_groups(1, params, form)


@pytest.mark.parametrize("room", [1, 2, 3])
@pytest.mark.parametrize(
    "params", [{"subsample": 1}, {"num_parallel_tree": 3}, {"rate_drop": 0.5}], ids=str
)
def test_classes_whose_derivatives_are_written_group_by_group(
    fit_in_groups, monkeypatch, room, params
):
    expected, written, write = fit_in_groups(5, SAMPLED | params), set(), Softmax.gradients_of
    monkeypatch.setattr(newton, "MOST_HELD_DERIVATIVES", 0)
    monkeypatch.setattr(Softmax, "gradients_of", lambda *a: written.add(a[1]) or write(*a))
    assert fit_in_groups(room, SAMPLED | params) == expected
    assert len(written) == N_CLASSES


def test_a_round_of_many_classes_takes_the_launches_of_a_few():
    def launches(n_classes):
        with emulated_cuda() as gpu:
            params = {"device": "cuda", "num_class": n_classes, "max_depth": 2}
            fit(params, (FEATURES[:60], np.arange(60) % n_classes), 1)
            return gpu.kernels["histogram"].launches, gpu.kernels["choose_nodes"].launches

    assert launches(10) == launches(2)


@pytest.mark.parametrize("room", [1, 2, 5])
@pytest.mark.parametrize("params", [{}, {"tree_method": "exact"}], ids=str)
def test_a_late_group_may_outgrow_its_arrays(monkeypatch, room, params):
    """The last target alone needs a large tree, when the others' trees have been kept."""
    labels = np.column_stack([*[FEATURES[:, 0] > 0] * 4, TARGET])
    dtrain = gb.DMatrix(FEATURES, labels)
    params = params | {"subsample": 0.8, "max_depth": 5, "gamma": 0.01, "nthread": 5}
    roomy = fit(params, dtrain, 3)
    assert len(trees_of(roomy)[0].nodes) < 7 < len(trees_of(roomy)[4].nodes)
    monkeypatch.setattr(grower, "FIRST_CAPACITY", 7)
    monkeypatch.setattr(Batch, "room_for", lambda self, wanted, *_: min(wanted, room))
    assert fit(params, dtrain, 3).save_raw() == roomy.save_raw()


# Specs of their own

RANDOM = np.random.default_rng(0)
H = RANDOM.uniform(0.5, 1.5, (2, N_ROWS))
G = -np.stack([TARGET, np.sin(3 * TARGET)]) * H
MASKS = RANDOM.random((2, N_ROWS)) < 0.6
FINDERS = [
    ("newton", "dense", "hist"),
    ("newton", "numbers", "exact"),
    ("newton", "dense", "approx"),
    ("newton", "sparse", "hist"),
    ("newton", "pages", "hist"),
    ("vector", "dense", "hist"),
    ("gini", "dense", "hist"),
]


def grown(criterion, form, shared, specs, device="cpu", g=G, h=H, n_rounds=3):
    """For each spec and round, the bytes of the tree and of the rows' leaves."""
    backend, dtrain = select_backend(device, 4), matrix(form)
    specs = [
        replace(spec, mask=None if spec.mask is None else backend.upload(spec.mask))
        for spec in specs
    ]
    batch = Batch(backend, shared, dtrain, dtrain.schema, dtrain.targets(backend), specs)
    if criterion == "gini":
        given = backend.upload(LABELS.astype(np.int32)), backend.upload(h[0] / H[0].sum())
        own = Grower(batch, Gini(batch, *given, N_CLASSES))
    else:
        kind = Newton if criterion == "newton" else Vector
        own = Grower(batch, kind(batch, backend.upload(g), backend.upload(h)))
    results = {spec: [] for spec in specs}
    for round in range(n_rounds):
        own.begin_round(round)
        for group in own.groups:
            own.keep(trees := own.grow(group))
            for spec, tree, kept in zip(group, trees, own.take(), strict=True):
                reached = backend.download(of_rows(tree))
                results[spec].append([a.tobytes() for a in (*kept, reached)])
    return list(results.values())


def unlike_specs(criterion, method):
    shared = {"tree_method": method, "max_depth": 3, "min_child_weight": 0, "max_bin": 9}

    def spec(eta=0.3, output=0, number=0, mask=None, stop_round=9, **own):
        params = parse_params(shared | own)
        output = {"newton": output, "gini": 0, "vector": EVERY_OUTPUT}[criterion]
        return TreeSpec(params, eta, output, number, mask, stop_round)

    by_gradient = "uniform" if criterion == "gini" else "gradient_based"
    return [
        spec(stop_round=1, max_depth=5, colsample_bytree=0.5, seed=3),
        spec(),
        spec(0.1, 1, mask=MASKS[0], max_depth=2, reg_lambda=20, reg_alpha=1, max_delta_step=0.3),
        spec(number=7, mask=MASKS[1], subsample=0.5, sampling_method=by_gradient, stop_round=2),
        spec(grow_policy="lossguide", max_leaves=5, max_depth=0, max_cat_to_onehot=20),
        spec(stop_round=0),
        spec(subsample=0.7, colsample_bynode=0.5, gamma=0.004 if criterion == "gini" else 9),
    ]


@pytest.mark.parametrize(("criterion", "form", "method"), FINDERS)
def test_a_spec_gives_the_tree_that_it_gives_alone(criterion, form, method):
    specs = unlike_specs(criterion, method)
    together = grown(criterion, form, specs[1].params, specs)
    assert together == [grown(criterion, form, spec.params, [spec])[0] for spec in specs]
    assert list(map(len, together)) == [1, 3, 3, 2, 3, 0, 3]
    assert len({trees[0][0] for trees in together if trees}) == 6


@pytest.mark.parametrize("criterion", ["newton", "vector"])
def test_unlike_specs_on_cuda(cuda, criterion):
    specs = unlike_specs(criterion, "hist")
    result = functools.partial(grown, criterion, "dense", specs[1].params, specs, n_rounds=2)
    assert result("cuda") == result("cpu")


@pytest.mark.parametrize("form", ["dense", "pages"])
def test_symmetric_trees_grow_beside_others(device, form):
    specs = unlike_specs("newton", "hist")
    for number in (0, 2, 6):
        specs[number].params = replace(specs[number].params, grow_policy="symmetric")
    result = functools.partial(grown, "newton", form, specs[1].params, n_rounds=2)
    assert result(specs, device) == [result([spec])[0] for spec in specs]


@pytest.mark.parametrize(("criterion", "form", "method"), FINDERS)
def test_a_mask_is_weights_of_zero(criterion, form, method):
    """Whatever the derivatives of the other rows are."""
    spec, mask = unlike_specs(criterion, method)[1], MASKS[0]
    zeroed = grown(criterion, form, spec.params, [spec], g=G * mask, h=H * mask)
    wild = {"g": np.where(mask, G, 1e9), "h": np.where(mask, H, 1e9 * H)}
    assert grown(criterion, form, spec.params, [replace(spec, mask=mask)], **wild) == zeroed
    assert grown(criterion, form, spec.params, [spec]) != zeroed


def test_eta_and_the_last_round_may_change_between_replays():
    backend, dtrain, params = select_backend("cpu", 2), matrix(), parse_params({"max_depth": 2})
    specs = [TreeSpec(params, 1.0), TreeSpec(params, 1.0)]
    batch = Batch(backend, params, dtrain, dtrain.schema, dtrain.targets(backend), specs)
    own, groups = Grower(batch, Newton(batch, G, H)), None
    for round, eta in enumerate([1.0, 0.5, 0.5, 0.25]):
        specs[1].eta, specs[0].stop_round = eta, 9 if round < 2 else 2
        own.begin_round(round)
        if own.groups is not groups:
            groups, replay = own.groups, Replay(backend.queue)
        replay.run(lambda: [own.keep(own.grow(group)) for group in own.groups])
    values = np.array([tree.nodes["value"][-1] for tree in own.take()])
    assert list(values / values[0]) == [1, 1, 1, 0.5, 0.5, 0.25]


def test_a_round_may_have_no_trees_left():
    spec = TreeSpec(parse_params(), 0.3, stop_round=1)
    assert len(grown("newton", "dense", spec.params, [spec])[0]) == 1


@pytest.mark.parametrize(
    ("own", "mask", "message"),
    [
        ({"max_bin": 16}, None, "must have the same max_bin"),
        ({"monotone_constraints": [1]}, None, "must have the same monotone_constraints"),
        ({}, MASKS[0][1:], "300 bools"),
        ({}, MASKS[0] * 1.0, "300 bools"),
    ],
)
def test_specs_that_cannot_grow_together_are_refused(own, mask, message):
    with pytest.raises(ValueError, match=message):
        grown("newton", "dense", parse_params(), [TreeSpec(parse_params(own), 0.3, mask=mask)])
