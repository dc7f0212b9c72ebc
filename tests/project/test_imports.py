"""What is loaded only at its first use."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import fastio


def test_each_name_that_is_imported_by_text_exists():
    """mypy does not check these."""
    found = set()
    for path in Path(fastio.__file__).parent.rglob("*.py"):
        found.update(re.findall(r'imported\("(fastio\.[\w.]+)"\)\.(\w+)', path.read_text()))
    assert len(found) > 20
    assert not [one for one in found if not hasattr(importlib.import_module(one[0]), one[1])]


def test_a_batch_of_one_local_file_loads_no_client_search_or_other_format(save):
    script = """
import sys, numpy
before = set(sys.modules)
import fastio
next(iter(fastio.Loader(fastio.open(sys.argv[1]), 2)))
print(*set(sys.modules) - before)
"""
    command = [sys.executable, "-c", script, save([{"x": 1}, {"x": 2}])]
    loaded = set(subprocess.check_output(command, text=True).split())
    ours = "_storage.remote.helper _opening.search _views.windows _formats.megatron _formats.files"
    assert "fastio._formats.fio" in loaded
    assert not loaded & {"socket", "subprocess", *(f"fastio.{name}" for name in ours.split())}
