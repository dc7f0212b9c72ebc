import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M))


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda p: p.name)
def test_the_code_on_a_page_runs(page, tmp_path):
    (tmp_path / "page.py").write_text(code_of(page), "utf-8")
    result = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+\.\w+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_the_files_that_a_page_for_developers_names_exist(name):
    named = re.findall(r"`([\w./]+(?:/|\.(?:py|pxi|c|h|txt)))`", (ROOT / name).read_text("utf-8"))
    folders = [ROOT, ROOT / "fastio", ROOT / "csrc"]
    assert len(named) > 5
    assert [path for path in named if not any((top / path).exists() for top in folders)] == []


def test_the_demo_checks_and_times_a_folder():
    command = [sys.executable, ROOT / "examples/demo.py", ROOT / "csrc"]
    output = subprocess.check_output(command, text=True)
    assert "every byte of every file" in output and output.count("records/s") == 2
