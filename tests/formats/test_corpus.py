"""Files that other projects and tools wrote, which are kept outside the repository."""

import json
import runpy
from pathlib import Path

import pytest

CORPUS = Path(__file__).resolve().parents[3] / "shared" / "corpus"

if not (CORPUS / "check.py").is_file():
    pytest.skip("the sample files in ../shared/corpus are not here", allow_module_level=True)

CASES = json.loads((CORPUS / "expected.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def mismatch():
    return runpy.run_path(str(CORPUS / "check.py"))["mismatch"]


@pytest.mark.parametrize("case", CASES, ids=[case["path"] for case in CASES])
def test_a_sample_file_reads_as_its_own_tools_read_it(mismatch, case):
    assert mismatch(CORPUS, case) is None, case["about"]
