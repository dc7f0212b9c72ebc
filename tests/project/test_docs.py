import re
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M))


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda p: p.name)
def test_the_code_on_a_page_runs(page, tmp_path):
    (tmp_path / "page.py").write_text(code_of(page), "utf-8")
    result = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()


def test_the_readmes_first_lines_run_on_such_files(make):
    make({"train.bin": bytes(10_000), "imagenet/train/cat/1.jpg": b"", "data/README.md": ""})
    pq.write_table(pa.table({"input_ids": [[1, 2], [3]], "label": [0, 1]}), "data/train-0.parquet")
    Image.new("RGB", (9, 9)).save("imagenet/train/cat/1.jpg")
    code = re.search(r"^```py\n(.*?)^```", (ROOT / "README.md").read_text("utf-8"), re.S | re.M)[1]
    scope, shapes = {}, []
    for paragraph in code.split("\n\n"):
        exec(paragraph, scope)
        if "Loader" in paragraph:
            batch = next(iter(scope["loader"]))
            shapes.append(tuple(next(iter(batch.values() if type(batch) is dict else batch)).shape))
    assert shapes == [(2, 2048), (2, 2), (1, 3, 224, 224)]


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
