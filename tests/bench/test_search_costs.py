"""The counts of the GPU's split search, ranking pairs and SHAP."""

import pytest

from bench import search_costs
from emulator.toolchain import ARCHITECTURES, compile_cuda
from gpuboost.backends.cuda.histogram import histogram_source

SLOW = r"D(ADD|MUL|FMA|SETP|MNMX)|(I2F|F2F|F2I|MUFU)\S*64"


def test_the_counts_meet_their_targets():
    found = search_costs.targets(n_rows=6000, depth=4, n_trees=3)
    assert [target for target in found if not (target.met and target.count > 0)] == []


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_only_the_choice_among_contenders_uses_float64(architecture):
    kernel = compile_cuda(histogram_source("tree"), architecture)["search_numbers"]
    code = kernel.sass.loops()[-1]
    slow, screening = code.matching(SLOW), kernel.loops(r"MUFU\.RCP$")[0]
    # One branch, after the screening, jumps over all of it.
    branches = [each for each in code.matching("BRA") if each.target > slow[-1].address]
    assert any(screening[-1].address < each.address < slow[0].address for each in branches)
