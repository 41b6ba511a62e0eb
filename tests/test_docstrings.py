"""Every public class, function, method and property is documented, with all its parameters."""

import importlib
import inspect
import re

import pytest

pytest.importorskip("sklearn")
pytest.importorskip("distributed")

MODULES = ("", ".callback", ".dask", ".interpret", ".math", ".objective", ".sklearn")

# What the engine asks of a data set, which is not for users.
INTERNAL = {"batches", "bins", "calendar_extremes", "census", "features", "grouped_by_query"}
INTERNAL |= {"expect_fit", "features_for_fit", "needing", "schema", "targets"}


def is_ours(member):
    return (getattr(member, "__module__", None) or "").startswith("gpuboost")


def public_objects():
    found = {}
    for suffix in MODULES:
        module = importlib.import_module(f"gpuboost{suffix}")
        for name in module.__all__:
            value = getattr(module, name)
            if callable(value):
                found.setdefault(value, name)
    for cls in [value for value in found if inspect.isclass(value)]:
        for name in [name for name in dir(cls) if name[0] != "_" and name not in INTERNAL]:
            member = inspect.getattr_static(cls, name)
            member = member if isinstance(member, property) else getattr(cls, name, None)
            function = member.fget if isinstance(member, property) else member
            if inspect.isroutine(function) and is_ours(function):
                found.setdefault(member, function.__qualname__)
    return [pytest.param(value, id=name) for value, name in found.items()]


def described(docstring):
    """The names that head an entry of the Parameters section, as in `name, other : type`."""
    section = re.search(r"^Parameters\n-+\n", docstring, re.M)
    text = re.split(r"^\S[^\n]*\n-+$", docstring[section.end() :], flags=re.M)[0] if section else ""
    heads = re.findall(r"^(\S[^:\n]*).*\n +\S", text, re.M)
    return {name.strip(" *\\") for head in heads for name in head.split(",")}


@pytest.mark.parametrize("value", public_objects())
def test_the_docstring_describes_every_parameter(value):
    docstring = (
        inspect.cleandoc(value.__doc__ or "") if inspect.isclass(value) else inspect.getdoc(value)
    )
    assert docstring
    if isinstance(value, property) or (inspect.isclass(value) and not is_ours(value.__init__)):
        return
    assert described(docstring) == set(inspect.signature(value).parameters) - {"self"}
