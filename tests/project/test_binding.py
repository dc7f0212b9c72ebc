"""How the binding is put together, and what tools/declarations.py writes for it."""

import ast
import ctypes
import importlib
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from fastio import _core
from fastio._core.exports import MODULES

ROOT = Path(__file__).parents[2]
FOLDER = Path(_core.__file__).parent
NAMES = sorted(path.stem for path in (ROOT / "fastio/_core").glob("*.pyx"))
declarations = runpy.run_path(str(ROOT / "tools/declarations.py"))


def public(names):
    return {name for name in names if not name.startswith("_")}


def declared_in(body):
    return public(
        node.target.id if isinstance(node, ast.AnnAssign) else node.name
        for node in body
        if isinstance(node, ast.AnnAssign | ast.FunctionDef | ast.ClassDef)
    )


@pytest.mark.parametrize("name", NAMES)
def test_a_stub_has_all_that_its_module_has_and_no_more(name):
    module = importlib.import_module(f"fastio._core.{name}")
    stub = ast.parse((FOLDER / f"{name}.pyi").read_text()).body
    own = [k for k, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__]
    assert public(own) <= declared_in(stub) <= set(vars(module))
    assert declared_in(stub) == public(k for k, owner in MODULES.items() if owner == name)
    for kind in stub:
        if isinstance(kind, ast.ClassDef):
            assert declared_in(kind.body) == public(vars(getattr(module, kind.name)))


@pytest.mark.parametrize("name", NAMES)
def test_a_module_sets_up_numpy(name):
    # Without that it still compiles, but takes every dtype's item size for 0.
    assert "\ncimport numpy as cnp\n" in (ROOT / f"fastio/_core/{name}.pyx").read_text()


def test_all_modules_call_the_same_core():
    paths = [importlib.import_module(f"fastio._core.{name}").__file__ for name in NAMES]
    linked = [module.fio_init for module in map(ctypes.CDLL, paths) if hasattr(module, "fio_init")]
    assert len(linked) > 1
    assert len({ctypes.cast(function, ctypes.c_void_p).value for function in linked}) == 1


def test_a_parser_is_loaded_at_its_first_use():
    program = """
import sys, fastio
assert not {f"fastio._core.{name}" for name in ("pickles", "tables", "tfrecord")} & set(sys.modules)
from fastio._core import usual_example
assert "fastio._core.tfrecord" in sys.modules and "fastio._core.tables" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


def test_a_header_that_cannot_be_declared_stops_the_build(tmp_path):
    header = tmp_path / "fastio.h"
    header.write_text("int fio_one(void);\nstatic inline int fio_two(void) { return 2; }\n")
    with pytest.raises(ValueError, match="fio_two"):
        declarations["pxd_of"](header)
