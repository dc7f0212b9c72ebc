"""`help()` is enough: each public function, class and method says what its arguments are."""

import importlib
import inspect
import re

import pytest


def documented(module_name):
    """Each public name, its docstring, and the function whose arguments that must list."""
    module = importlib.import_module(module_name)
    for key in module.__all__:
        name, value = f"{module_name}.{key}", getattr(module, key)
        if not inspect.isclass(value):
            yield name, value.__doc__, value
            continue
        ours = [base for base in reversed(value.__mro__) if base.__module__.startswith("fastio")]
        members = {member for base in ours for member in vars(base)}
        yield name, value.__doc__, value.__init__ if "__init__" in members else None
        for member in sorted(member for member in members if not member.startswith("_")):
            found = getattr(value, member)
            if inspect.isroutine(found) or isinstance(found, property):
                yield f"{name}.{member}", found.__doc__, found if callable(found) else None


def lacks(docstring, function):
    if not (docstring or "").strip():
        return ["a docstring"]
    arguments = inspect.signature(function).parameters if function else ()
    listed = re.findall(r"(?m)^\s*\*{0,2}(\w+):\s", docstring)
    return [name for name in arguments if name not in ("self", *listed)]


@pytest.mark.parametrize("module", ["fastio", "fastio.torch", "fastio.compat"])
def test_each_public_docstring_lists_every_argument(module):
    if module != "fastio":
        pytest.importorskip("torch")
    missing = {name: lacks(docstring, function) for name, docstring, function in documented(module)}
    assert missing
    assert {name: words for name, words in missing.items() if words} == {}
