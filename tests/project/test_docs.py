import io
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from PIL import Image

from tests.saving.support import as_transformers, small_tokenizer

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
    make({"corpus/0.jsonl": '{"text": "one two"}\n' * 50, "train.csv": "image_id,breed\n1,pug\n"})
    as_transformers(small_tokenizer()).save_pretrained("openai-community/gpt2")
    for folder in ("train", "speech", "laion"):
        Path(folder).mkdir()
    Image.new("RGB", (9, 9)).save("train/1.jpg")
    soundfile.write(clip := io.BytesIO(), np.zeros(800), 8000, format="FLAC")
    pq.write_table(pa.table({"audio": [{"bytes": clip.getvalue()}]}), "speech/0.parquet")
    with tarfile.open("laion/0.tar", "w") as tar:
        tar.add("train/1.jpg", "1.jpg")
    code = re.search(r"^```py\n(.*?)^```", (ROOT / "README.md").read_text("utf-8"), re.S | re.M)[1]
    code = code.replace("s3://bucket/", "").replace("jobs=8", "jobs=1")
    scope, shapes = {"breeds": ["pug"]}, []
    for paragraph in code.split("\n\n"):
        exec(paragraph, scope)
        if "Loader" in paragraph:
            batch = next(iter(scope["loader"]))
            shapes.append(tuple(next(iter(batch.values())).shape))
    assert shapes == [(1, 2048), (1, 3, 224, 224), (1, 80, 3000), (1, 3, 224, 224)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+\.\w+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_headings_find_them(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)#([^)]+)\)", page.read_text("utf-8")):
        text = (page.parent / name if name else page).read_text("utf-8").lower()
        headings = re.findall(r"^#+ (.*)", text, re.M)
        assert anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings]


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
