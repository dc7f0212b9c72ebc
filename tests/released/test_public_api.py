"""Programs are written against these names and signatures. Add to public_api.txt; never change it.

`python -m tests.released.test_public_api` prints the present ones.
"""

import importlib
import inspect
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import fastio

PINNED = Path(__file__).parents[1] / "public_api.txt"
MODULES = ["fastio", "fastio.torch", "fastio.compat"]
PROTOCOLS = ["len", "iter", "getitem", "getitems", "call", "enter", "exit"]


class Named(str):
    __repr__ = str.__str__


def signature(function):
    """Without annotations, which may be refined, and without `self`."""
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        default = parameter.default
        if inspect.isfunction(default):
            default = Named(default.__name__)
        if parameter.name not in ("self", "cls"):
            parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(parameters))


def describe_class(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("fastio")]
    members = {key: value for base in reversed(ours) for key, value in vars(base).items()}
    bases = [
        base.__name__ if base in ours else f"{base.__module__}.{base.__name__}"
        for base in kind.__mro__[1:]
        if base.__name__ in fastio.__all__ or base not in ours
        if base.__name__ not in ("object", "BaseException", "Generic", "ABC")
    ]
    arguments = signature(members["__init__"]) if "__init__" in members else ""
    yield name + arguments + (f" is a {', '.join(bases)}" if bases else "")
    for key in sorted(members):
        if not key.startswith("_") or key in [f"__{word}__" for word in PROTOCOLS]:
            value = getattr(kind, key)
            yield f"{name}.{key}{signature(value) if inspect.isroutine(value) else ''}"


def describe(module_name):
    module = importlib.import_module(module_name)
    for key in sorted(module.__all__):
        name, value = f"{module_name}:{key}", getattr(module, key)
        yield from (
            describe_class(name, value) if inspect.isclass(value) else [name + signature(value)]
        )


@pytest.mark.parametrize("module", MODULES)
def test_the_names_and_signatures_are_the_pinned_ones(module):
    if module != "fastio":
        pytest.importorskip("torch")
    pinned = [line for line in PINNED.read_text().splitlines() if line.startswith(f"{module}:")]
    assert list(describe(module)) == pinned


def test_fastio_shows_nothing_but_its_public_names_and_its_modules():
    program = "import fastio; print(*[name for name in dir(fastio) if name[0] != '_'])"
    shown = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    modules = {module.name for module in pkgutil.iter_modules(fastio.__path__)}
    assert set(shown) - modules == set(fastio.__all__)


if __name__ == "__main__":
    print(*(line for module in MODULES for line in describe(module)), sep="\n")
