"""The native format round-trips exactly, and no damaged file of either format gets through."""

import errno
import functools
import json
import math
import os
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuboost as gb
from gpuboost import formats
from gpuboost.data.schema import Schema
from gpuboost.files import open_atomically
from gpuboost.formats import ModelFileError, ubjson
from gpuboost.formats.fields import MAX_FILE_BYTES
from gpuboost.layout import EVERY_OUTPUT, LEAF, VectorTree
from gpuboost.model.forest import Forest
from tests.sample_models import booster_of, numbers, stump, table, xgboost_model


@functools.cache
def valid_file(kind):
    """`kind` is a booster or "vector", then "native" or one of XGBoost's encodings."""
    booster, encoding = kind.split()
    frame, classes = table()
    params = {"booster": booster, "objective": "multi:softprob", "num_class": 3}
    if booster == "gblinear":
        theirs = xgboost_model(params, numbers()[0], classes, 2)
    elif booster == "vector":
        params |= {"booster": "gbtree", "multi_strategy": "multi_output_tree", "max_depth": 2}
        theirs = xgboost_model(params, numbers()[0], classes, 2)
    else:
        theirs = xgboost_model(params | {"max_depth": 2, "rate_drop": 0.5}, frame, classes, 2)
    if encoding == "native":
        return bytes(gb.Booster(model_file=theirs.save_raw()).save_raw())
    return bytes(theirs.save_raw(encoding))


pytestmark = pytest.mark.filterwarnings("ignore:.*gblinear. is deprecated")
JSON_KINDS = [
    f"{booster} {encoding}"
    for encoding in ("native", "json")
    for booster in ("dart", "gblinear", "vector")
]
KINDS = [*JSON_KINDS, "dart ubj"]


def assert_refused_or_sound(contents):
    """Checks in plain Python everything that the compiled loops rely on."""
    try:
        model = formats.load(contents)
    except ModelFileError as error:
        assert str(error).startswith("Cannot load the model: ") and len(str(error)) < 600
        return
    learner, n_features = model.learner, model.schema.n_features
    assert model.n_outputs == model.objective.n_outputs
    assert model.resolve_rounds(None)[1] <= model.n_rounds
    saved = formats.dumps(model)
    assert formats.dumps(formats.load(saved)) == saved
    if not isinstance(learner, Forest):
        assert learner.weights.shape == (n_features, len(learner.bias))
        assert len(learner.bias) == model.n_outputs
        return
    assert learner.round_starts == sorted(learner.round_starts)
    assert learner.round_starts[-1] == len(learner.trees) == len(learner.weights)
    for tree, output in zip(learner.trees, learner.outputs, strict=True):
        nodes, codes = tree.nodes, tree.categories
        if isinstance(tree, VectorTree):
            assert output == EVERY_OUTPUT and tree.values.shape == (len(nodes), model.n_outputs)
        else:
            assert 0 <= output < model.n_outputs
        reached = [0]
        for index in reached:
            node = nodes[index]
            if node["feature"] == LEAF:
                continue
            left, start, count = node["left"], node["category_start"], node["category_count"]
            assert 0 <= node["feature"] < n_features and index < left < len(nodes) - 1
            assert nodes["parent"][left] == nodes["parent"][left + 1] == index
            members = codes[start : start + count].tolist()
            assert len(members) == count and members == sorted(set(members))
            assert all(0 <= code < model.schema.n_categories[node["feature"]] for code in members)
            reached += [left, left + 1]
        assert sorted(reached) == list(range(len(nodes)))


@given(st.lists(st.floats(), min_size=4, max_size=4), st.floats(allow_nan=False), st.text())
def test_everything_round_trips_exactly(values, threshold, text):
    values = [math.nan if value != value else value for value in values]
    original = booster_of(
        [stump(0, threshold, values[:2]), stump(1, right_codes=[0, 1], default_left=True)],
        Schema(2, [text, text + "\ud800"], ["float", "c"], [None, [text, text + "x"]]),
        base=values[2:3],
        missing=values[3],
        best_iteration=1,
        best_score=threshold,
        attributes={text: text},
        history={"error": values[:2]},
    )
    raw = original.save_raw()
    json.loads(raw, parse_constant=pytest.fail)  # Strict JSON has no NaN or Infinity.
    before, after = original._model, formats.load(raw)
    for ours, loaded in zip(before.learner.trees, after.learner.trees, strict=True):
        assert ours.nodes.tobytes() == loaded.nodes.tobytes()
        assert ours.categories.tobytes() == loaded.categories.tobytes()
    assert before.base_margin.tobytes() == after.base_margin.tobytes()
    assert before.schema == after.schema
    for name in ("missing", "best_iteration", "best_score", "attributes", "history"):
        assert repr(getattr(before, name)) == repr(getattr(after, name))


@pytest.mark.parametrize("kind", KINDS)
@given(fraction=st.floats(0, 1))
def test_a_truncated_file_is_refused(kind, fraction):
    contents = valid_file(kind).rstrip()
    with pytest.raises(ModelFileError, match=r"truncated|empty"):
        formats.load(contents[: int(fraction * (len(contents) - 1))])


@pytest.mark.filterwarnings("ignore:XGBoost")
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=100)
@given(random=st.randoms(use_true_random=True))
def test_changed_bytes(kind, random):
    contents = bytearray(valid_file(kind))
    byte = random.choice([random.randrange(256), *b"0129-\x00\x01\x7f\xff"])
    contents[random.randrange(len(contents))] = byte
    assert_refused_or_sound(contents)


ODD_VALUES = [None, True, "", "x", "0", "7", "99999999999", [], {}, [[]], [1], 0.5, math.nan]
ODD_VALUES += [-2, -1, 0, 1, 2, 3, 5, 2**24, 2**31 - 1, 2**31, 2**63, -(2**63), 10**400, 1e308]


@pytest.mark.filterwarnings("ignore:XGBoost")
@pytest.mark.parametrize("kind", JSON_KINDS)
@settings(max_examples=200)
@given(random=st.randoms(use_true_random=True))
def test_changed_values(kind, random):
    def places(holder):
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            yield holder, key
            if isinstance(holder[key], dict | list):
                yield from places(holder[key])

    document = json.loads(valid_file(kind))
    holder, key = random.choice(list(places(document)))
    if random.random() < 0.1:
        del holder[key]
    else:
        holder[key] = random.choice(ODD_VALUES)
    assert_refused_or_sound(json.dumps(document).encode())


def find(document, key):
    """The first object that has this key."""
    if isinstance(document, dict) and key in document:
        return document
    children = document.values() if isinstance(document, dict) else document
    found = (find(child, key) for child in children if isinstance(child, dict | list))
    return next(filter(None, found), None)


@pytest.mark.parametrize(
    ("kind", "key", "index", "value", "message"),
    [
        ("native", "version", None, 5, "newer gpuboost"),
        ("native", "left", 1, 1, "node 1 of tree 0 .*cycle"),
        ("native", "left", 0, 99, "node 0 of tree 0 has a child out of range"),
        ("native", "feature", 0, 3, "feature"),
        ("native", "categories", 0, 2**30, "categor"),
        ("native", "outputs", 0, 3, r"outputs\[0\] must be an integer from 0 to 2"),
        ("native", "outputs", 0, -1, r"outputs\[0\] must be an integer from 0 to 2"),
        ("native", "tree_sizes", 0, 2**31 - 1, "entries where"),
        ("native", "n_features", None, 2**31 - 1, "n_features"),
        ("native", "best_iteration", None, 2, "best_iteration"),
        ("json", "version", 0, 4, "XGBoost 4"),
        ("json", "left_children", 1, 0, "cycle"),
        ("json", "left_children", 1, 1, "cycle"),
        ("json", "left_children", 0, 99, r"left_children\[0\]"),
        ("json", "split_indices", 0, 3, "feature out of range"),
        ("json", "tree_info", 0, 3, r"tree_info\[0\]"),
        ("json", "num_nodes", None, "2000000000", "entries where"),
        ("json", "num_class", None, "2000000000", "n_outputs"),
        ("json", "num_feature", None, "2000000000", "num_feature"),
        ("json", "base_score", None, "[1,2]", "base_score"),
    ],
)
def test_the_error_names_the_damage(kind, key, index, value, message):
    document = json.loads(valid_file(f"dart {kind}"))
    holder = find(find(document, "num_class") or {}, key) or find(document.get("forest", {}), key)
    holder = holder or find(document, key)
    if index is None:
        holder[key] = value
    else:
        holder[key][index] = value
    with pytest.raises(ModelFileError, match=message):
        formats.load(json.dumps(document).encode())


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b'{"a":' + b"[" * 10**6, "nested"),
        (b"{i\x01a" + b"[" * 10**6, "nested"),
        (b"{i\x01a[$d#" + ubjson.dumps(2**60), "truncated"),
        (b"{i\x01a[$Z#" + ubjson.dumps(2**60), "typed array"),
        (b'{"format":' + b"9" * 10**6 + b"}", "damaged"),
        (b"{}", "neither"),
        (b"binf\0\0\0?", "old binary format"),
        (pickle.dumps(print), "pickle"),
    ],
    ids=range(8),
)
def test_other_contents(contents, message):
    with pytest.raises(ModelFileError, match=message):
        formats.load(contents)


def test_a_small_file_of_vector_leaves_cannot_grow_without_bound():
    _, classes = table()
    labels = np.stack([classes, -classes], axis=1)
    theirs = xgboost_model({"multi_strategy": "multi_output_tree"}, numbers()[0], labels, 1)
    document = json.loads(theirs.save_raw("json"))
    find(document, "num_target").update(num_target="65536", base_score="0")
    tree = find(document, "left_children")
    tree["tree_param"]["size_leaf_vector"] = "65536"
    tree.update(left_children=[1] * len(tree["left_children"]), leaf_weights=[])
    with pytest.raises(ModelFileError, match="too few leaves"):
        formats.load(json.dumps(document).encode())


def test_a_missing_file_is_both_kinds_of_error(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.json") as caught:
        gb.Booster(model_file=tmp_path / "absent.json")
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert isinstance(error, FileNotFoundError)
        assert isinstance(error, ValueError)
        assert (error.errno, error.filename) == (errno.ENOENT, str(tmp_path / "absent.json"))


def test_a_huge_file_is_refused_unread(tmp_path):
    path = tmp_path / "huge.json"
    path.write_bytes(b'{"format"')
    os.truncate(path, MAX_FILE_BYTES + 1)
    with pytest.raises(ModelFileError, match=r"huge\.json.*larger than the limit"):
        gb.Booster(model_file=path)
    path.unlink()


def test_a_reformatted_file_is_the_same_model():
    contents = valid_file("dart native")
    edited = json.dumps(json.loads(contents), indent=2, sort_keys=True).replace("\n", "\r\n")
    assert formats.dumps(formats.load(edited.encode("utf-8-sig"))) == contents


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "model.json"
    path.write_bytes(b"old")
    with pytest.raises(OSError, match="full"), open_atomically(path) as file:
        file.write(b"new")
        raise OSError(errno.ENOSPC, "full")
    assert [entry.read_bytes() for entry in tmp_path.iterdir()] == [b"old"]


def test_a_write_keeps_links_and_permissions(tmp_path):
    path, link, booster = tmp_path / "model.json", tmp_path / "link", booster_of([stump()])
    path.touch(0o600)
    link.symlink_to(path)
    booster.save_model(link)
    assert link.is_symlink() and path.read_bytes() == booster.save_raw()
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(FileNotFoundError, match=r"absent/model\.json"):
        booster.save_model(tmp_path / "absent" / "model.json")


def test_a_small_file_cannot_ask_for_gigabytes():
    rows = np.arange(40.0).reshape(20, 2) % 3
    document = json.loads(gb.train({"device": "cpu"}, gb.DMatrix(rows, np.ones(20)), 1).save_raw())

    def load(**changes):
        changed = document | {"schema": document["schema"] | changes}
        return gb.Booster({"device": "cpu"}, model_file=json.dumps(changed).encode())

    counts = [{"feature": feature, "count": 2**24} for feature in range(2)]
    for coding in ("values", "array_codes"):
        with pytest.raises(ValueError, match="needs the values of the categories"):
            load(coding=coding, categories=counts)
    by_codes = load(coding="codes", categories=counts)
    with pytest.raises(ValueError, match="has 16,777,216 codes for feature 'f0'"):
        gb.train({}, gb.DMatrix(rows, np.ones(20)), 1, xgb_model=by_codes)
    with pytest.raises(ValueError, match="data has 2 columns"):
        load(n_features=2**26).predict(rows, pred_interactions=True)
