import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_a_wheel_built_from_the_sdist_of_the_tracked_files_works_elsewhere(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout, to know which files a git URL would bring")
    source, site = tmp_path / "source", tmp_path / "site"
    listed = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    for name in filter(None, listed.split("\0")):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    environment = {**os.environ, "PYTHONPATH": ""}
    # With neither --sdist nor --wheel, this makes the sdist and then builds the wheel from it.
    build = [sys.executable, "-m", "build", "--outdir", tmp_path, source]
    result = subprocess.run(build, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "warning: " not in "".join(line for line in result.stderr.splitlines() if ".c:" in line)

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {"fastio/py.typed", "fastio/_core/requests.pyi"} <= set(wheel.namelist())
        wheel.extractall(site)
    environment["PYTHONPATH"] = str(site)
    run = [sys.executable, source / "tests/project/main_job.py", "extras"]
    assert subprocess.check_output(run, cwd=tmp_path, env=environment).endswith(b" works\n")

    audit = [sys.executable, "-m", "auditwheel", "show", *tmp_path.glob("*.whl")]
    words = " ".join(subprocess.check_output(audit, text=True).split())
    assert 'consistent with the following platform tag: "manylinux_' in words
