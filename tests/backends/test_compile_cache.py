"""Numba's cache on disk, which outlives an upgrade."""

import collections
import runpy
import sys
from types import ModuleType

import pytest

from gpuboost.backends.cpu.runtime.launch import kernel


@pytest.mark.parametrize("module_remains", [False, True])
def test_a_signature_whose_class_has_moved_is_compiled_again(tmp_path, monkeypatch, module_remains):
    source = tmp_path / "loops.py"
    source.write_text("def total(pair):\n    return pair.first + pair.second\n")

    def pair_in(name):
        module = ModuleType(name)
        module.Pair = collections.namedtuple("Pair", "first second", module=name)
        monkeypatch.setitem(sys.modules, name, module)
        return module.Pair(2, 3)

    def is_cached(pair):
        total = kernel(runpy.run_path(str(source), run_name=__name__)["total"])
        assert total(pair) == 5
        return bool(total.dispatcher.stats.cache_hits)

    pair = pair_in("old_home")
    assert [is_cached(pair), is_cached(pair)] == [False, True]
    if module_remains:
        del sys.modules["old_home"].Pair
    else:
        del sys.modules["old_home"]
    pair = pair_in("new_home")
    assert [is_cached(pair), is_cached(pair)] == [False, True]
