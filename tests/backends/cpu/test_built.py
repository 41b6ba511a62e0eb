"""Built code is used only if it matches the source, the platform and the processor."""

import functools
import platform

import numpy as np
import pytest

from gpuboost import installed
from gpuboost.backends import code_cache
from gpuboost.backends.cpu.runtime import built, loading, machine_code
from gpuboost.backends.cpu.runtime.fingerprint import name_of
from gpuboost.backends.cpu.runtime.launch import kernel
from gpuboost.backends.cpu.runtime.words import kind_of
from gpuboost.backends.stages.reduce import staging_program
from gpuboost.layout import DenseValues
from gpuboost.objectives import links
from gpuboost.precompile import cpu

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86's levels")


def _squares(values):
    for index in range(len(values)):
        values[index] = values[index] * values[index] + 0.1


def squares_anew():
    values = np.linspace(0, 1, 99)
    kernel(_squares)(values)
    return values.tobytes()


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A package of one file, into which one kernel has been built."""
    (tmp_path / "loops.py").write_text("ONE = 1\n")
    monkeypatch.delenv(built.VARIABLE, raising=False)
    monkeypatch.setenv(code_cache.VARIABLE, str(tmp_path / "while building"))
    loading._compilers_version()
    monkeypatch.setattr(built, "levels_to_build", built.levels)
    monkeypatch.setattr(built, "PACKAGE", tmp_path)
    monkeypatch.setattr(built, "FOLDER", tmp_path / "built")
    with monkeypatch.context() as building:
        source = built.current_source()
        building.setattr(loading, "code_source", functools.partial(cpu._for_every_level, source))
        squares_anew()
    built.write_manifest(source)
    monkeypatch.setenv(code_cache.VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setattr(loading, "chosen", built.choose)
    return tmp_path


def is_compiled(package):
    assert squares_anew() == (np.linspace(0, 1, 99) ** 2 + 0.1).tobytes()
    return (package / "cache").exists()


def test_every_level_that_runs_here_is_used_as_it_is(package, monkeypatch):
    for level in filter(built.runs_here, built.levels()):
        monkeypatch.setenv(built.VARIABLE, level.name)
        assert built.choose()[0].level == level
        assert not is_compiled(package)


def test_a_processor_gets_the_best_level_that_it_can_run(package, monkeypatch):
    def choice_for(features):
        processor = machine_code.Target("any", ",".join(f"+{name}" for name in features))
        monkeypatch.setattr(machine_code, "this_processor", lambda: processor)
        code, reason = built.choose()
        return code.level.name if code else reason

    names = [level.name for level in built.levels()]
    for level, next_best in zip(built.levels(), [*names[1:], "lacks instructions"], strict=True):
        assert choice_for(level.needs.split()) == level.name
        assert next_best in choice_for(level.needs.split()[:-1])


@pytest.mark.parametrize(("best", "others"), [(0, ["avx512-amd"]), (2, []), (3, ["sse4"])])
def test_a_build_has_the_common_levels_and_the_builders_own(monkeypatch, best, others):
    monkeypatch.setattr(built, "runs_here", lambda level: level in built.levels()[best:])
    assert {level.name for level in built.levels_to_build()} == {"avx512", "avx2", *others}


def test_a_level_that_was_not_built_is_passed_over(package, monkeypatch):
    monkeypatch.setattr(built, "levels_to_build", lambda: built.levels()[-1:])
    built.write_manifest(built.current_source())
    assert built.choose()[0].level.name == "sse4"


def test_code_from_other_source_is_never_used(package):
    (package / "loops.py").write_text("ONE = 2\n")
    assert built.choose() == (None, "the source has changed since the code was built")
    built.write_manifest(built.current_source())  # Not even if the manifest claims otherwise.
    assert is_compiled(package)


def test_code_that_was_installed_after_the_import_is_not_used(package, monkeypatch):
    monkeypatch.setattr(installed, "_MANIFEST", package / "built/manifest")
    assert "installed again" in built.choose()[1]
    assert is_compiled(package)


def test_code_for_another_platform_is_not_used(package, monkeypatch):
    monkeypatch.setattr(built, "DATA_OFFSET", 32)  # As in a Python without the GIL.
    assert "the built code is for" in built.choose()[1]
    assert is_compiled(package)


@pytest.mark.parametrize("pattern", ["manifest", "*/*"])
def test_damaged_built_files_are_a_miss(package, pattern):
    for file in (package / "built").glob(pattern):
        file.write_bytes(file.read_bytes()[:-1])
    assert is_compiled(package)


def test_the_variable_can_ask_for_no_built_code(package, monkeypatch):
    monkeypatch.setenv(built.VARIABLE, "just-in-time")
    assert is_compiled(package)
    monkeypatch.setenv(built.VARIABLE, "avx")
    with pytest.raises(ValueError, match=r"GPUBOOST_CPU_CODE must be one of .*avx2"):
        squares_anew()


def test_names_tell_closures_generated_programs_and_types_apart():
    dense = DenseValues(np.empty(0), 0, 0, 0, 0, 0.0)
    things = [
        *links._LINKS.values(),
        *(staging_program(link, 3, 1, False) for link in links._LINKS.values()),
        *map(kind_of, [dense, tuple(dense), dense._replace(data=np.empty(0, np.float32))]),
        *map(kind_of, [dense._replace(missing=0), (), ((),), (0,), ((0,),), (False,)]),
        *(kind_of((np.empty(0, [(field, "f8")]),)) for field in "ab"),
    ]
    assert len(set(map(name_of, things))) == len(things)
