"""Parquet and Arrow files that other projects wrote, beside what pyarrow reads from them."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastio
from tests.formats.tables import check

CORPUS = Path(__file__).resolve().parents[3] / "shared" / "corpus"

if not (CORPUS / "parquet").is_dir():
    pytest.skip("the sample files in ../shared/corpus are not here", allow_module_level=True)


def files_in(folder):
    paths = sorted(p for p in (CORPUS / folder).rglob("*") if p.is_file() and p.suffix != ".json")
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(CORPUS)))


def arrow_table(path):
    is_file = path.read_bytes().startswith(b"ARROW1")
    return (pa.ipc.open_file if is_file else pa.ipc.open_stream)(path).read_all()


@files_in("parquet")
def test_a_parquet_file(path, io):
    file = pq.ParquetFile(path)
    groups = [file.read_row_group(k) for k in range(file.num_row_groups)]
    check(fastio.open(path, io=io), pa.concat_tables([file.schema_arrow.empty_table(), *groups]))


@files_in("arrow")
def test_an_arrow_file(path, io):
    check(fastio.open(path, io=io), arrow_table(path))


def test_the_folders():
    hive, saved = CORPUS / "parquet/hive-partitioned", CORPUS / "arrow/hf-save-to-disk"
    check(fastio.open(hive), pq.read_table(hive))
    check(fastio.open(saved), pa.concat_tables(map(arrow_table, sorted(saved.glob("*.arrow")))))
    for path in (saved, CORPUS / "parquet/hf-datasets.parquet"):
        assert fastio.open(path, fields="grid").batch([0, 39])["grid"].shape == (2, 2, 3)
    with pytest.raises(fastio.FormatError, match="DatasetDict with the splits train, test"):
        fastio.open(CORPUS / "arrow/hf-dataset-dict")
