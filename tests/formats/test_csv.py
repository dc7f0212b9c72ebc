"""CSV and TSV, as people save and type them."""

import bz2
import csv
import datetime
import gzip
import io
import lzma
import os
import pickle
import random
import shutil

import numpy as np
import pytest
import zstandard

import fastio
from fastio._formats.csv import parsing, scan
from tests.oracles import assert_same

NAMES = ["id", "weight", "breed", "age"]
ROWS = [
    ["007", "4.5", "pug", "3"],
    ["012", "", "border collie", "11"],
    ["120", "30.25", "épagneul", "7"],
    ["121", "8", "NA", "1"],
]
RECORDS = [
    {"id": "007", "weight": 4.5, "breed": "pug", "age": 3},
    {"id": "012", "weight": None, "breed": "border collie", "age": 11},
    {"id": "120", "weight": 30.25, "breed": "épagneul", "age": 7},
    {"id": "121", "weight": 8.0, "breed": "NA", "age": 1},
]


def text_of(separator=",", end="\n", cell=str, rows=(NAMES, *ROWS)):
    return "".join(separator.join(map(cell, row)) + end for row in rows)


CLEAN, BODY = text_of(), text_of(rows=ROWS)


@pytest.fixture
def read(make):
    def read(text, name="a.csv", **options):
        make({name: text})
        return fastio.open(name, **options)

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(scan, "_BLOCK_NBYTES", 96)
    monkeypatch.setattr(scan, "_COLUMN_NBYTES", 0)


def typed(records):
    """So that 8 and 8.0 differ."""
    plain = (
        {name: v.item() if isinstance(v, np.generic) else v for name, v in record.items()}
        for record in records
    )
    return list(map(repr, plain))


AS_CLEAN = {
    "clean": CLEAN,
    "semicolons": text_of(";"),
    "bars": text_of("|"),
    "tabs": text_of("\t"),
    "bom": "\ufeff" + CLEAN,
    "bom and quotes": "\ufeff" + text_of(cell='"{}"'.format),
    "crlf": text_of(end="\r\n"),
    "cr": text_of(end="\r"),
    "cr cr lf": text_of(end="\r\r\n"),
    "mixed ends": CLEAN.replace("\n", "\r\n", 2),
    "no last end": CLEAN.rstrip(),
    "blank lines": "\n\n" + text_of(end="\n\n"),
    "rows of separators": ",,,\n" + text_of(end="\n,,,\n"),
    "rows of spaces": text_of(end="\n  \n , ,\t\n"),
    "rows of empty quotes": text_of(end='\n"","","",""\n'),
    "spaces after separators": text_of(", "),
    "spaces and quotes": text_of(", ", cell='"{}"'.format),
    "trailing separator": text_of(end=",\n"),
    "trailing separators": text_of(";", end=";;;\r\n"),
    "trailing in the header": CLEAN.replace("\n", ",\n", 1),
    "trailing in the rows": "id,weight,breed,age\n" + text_of(end=",\n", rows=ROWS),
    "trailing in one row": CLEAN.replace("11\n", "11,\n"),
    "spaces after numbers": CLEAN.replace("4.5", "4.5 ").replace("11\n", "11 \n"),
    "excel's sep": "sep=;\r\n" + text_of(";"),
    "joined": text_of(rows=[NAMES, *ROWS[:2], NAMES, *ROWS[2:]]),
    "joined, with boms": "".join(
        "\ufeff" + text_of(cell='"{}"'.format, rows=[NAMES, row]) for row in ROWS
    ),
    "plus signs": CLEAN.replace("4.5", "+4.5").replace(",11", ",+11"),
    "exponent": CLEAN.replace("30.25", "3.025E+01"),
    **{
        null: CLEAN.replace(",,", f",{null},") for null in ("NA", "N/A", "NaN", "null", "#N/A", " ")
    },
    "gzip": gzip.compress(CLEAN.encode()),
    "zstd": zstandard.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("variant", AS_CLEAN)
def test_a_file_as_people_save_it_gives_the_result_of_a_clean_one(read, variant):
    suffix = {"gzip": ".gz", "zstd": ".zst", "bzip2": ".bz2", "xz": ".xz"}.get(variant, "")
    ds = read(AS_CLEAN[variant], f"a.csv{suffix}")
    assert typed(ds) == typed(RECORDS)
    assert_same(ds.batch([1, 0])["weight"], np.array([np.nan, 4.5]))


AMBIGUOUS = {
    "title": ("Our dogs\n" + CLEAN, "line 2: .* skip=1", {"skip": 1}),
    "title and blank": ("Our dogs\n\nMay, 2020\n\n" + CLEAN, "line .* skip=4", {"skip": 4}),
    "title from a sheet": ("Our dogs,,,\n,,,\n" + CLEAN, "line 3: .* skip=2", {"skip": 2}),
    "title with a comma": ("Dogs, ours\n" + text_of(";"), "line 2: .* skip=1", {"skip": 1}),
    "title of full width": ("a,b,c,d\n" + CLEAN, "line 2: .* skip=", {"skip": 1}),
    "comments": ("# one\n# two\n" + CLEAN, "line 3: .* skip=2", {"skip": 2}),
    "no header": (BODY, "line 1: .* header=", {"header": NAMES}),
    "decimal commas": (
        text_of(";").replace(".", ","),
        "line 2: '4,5' .* decimal=','",
        {"decimal": ","},
    ),
    "quoted decimal commas": (
        text_of(cell='"{}"'.format).replace(".", ","),
        "line 2: '4,5' .* decimal=','",
        {"decimal": ","},
    ),
    "cp1252": (CLEAN.encode("cp1252"), "line 4: .* encoding=", {"encoding": "cp1252"}),
    "utf-16": (text_of("\t").encode("utf-16"), "line 1: .* encoding=", {"encoding": "utf-16"}),
    "utf-16, no mark": (
        CLEAN.encode("utf-16-le"),
        "line 1: .* encoding=",
        {"encoding": "utf-16le"},
    ),
    "repeated name": (
        CLEAN.replace("age", "id"),
        "line 1: 2 columns are named 'id'; header= .* skip=1",
        {"header": NAMES, "skip": 1},
    ),
    "no name": (CLEAN.replace("weight", ""), "line 1: .* header=", {"header": NAMES, "skip": 1}),
}


@pytest.mark.parametrize("variant", AMBIGUOUS)
def test_an_ambiguous_file_raises_with_the_line_and_the_option_that_settles_it(read, variant):
    text, cause, options = AMBIGUOUS[variant]
    with pytest.raises(fastio.FormatError, match=f"a.csv, {cause}"):
        read(text)
    assert typed(fastio.open("a.csv", **options)) == typed(RECORDS)


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg,cat\nb.jpg,dog\n",
        "x,cat\ny,dog\nz,cat\n",
        "img_1,pug\nimg_2,collie\n",
        "a good film,1\ndull,0\n",
        "0.5,NA\n0.25,3\n",
    ],
)
def test_a_first_row_is_not_taken_for_the_header(read, text):
    with pytest.raises(fastio.FormatError, match=r"line 1: .* header="):
        read(text)
    assert len(fastio.open("a.csv", header=["a", "b"])) == text.count("\n")


def test_a_header_of_numbers_must_be_confirmed_and_pandas_index_needs_no_name(read):
    with pytest.raises(fastio.FormatError, match="header=True"):
        read("0,1\n0.5,0.25\n")
    assert list(fastio.open("a.csv", header=True)) == [{"0": 0.5, "1": 0.25}]
    assert list(read(",a\n0,5\n1,6\n", "b.csv")) == [{"": 0, "a": 5}, {"": 1, "a": 6}]


@pytest.mark.parametrize(
    ("cells", "decimal", "values"),
    [
        (["1,200", "7", "-3,400,000"], ".", [1200, 7, -3400000]),
        (["1,200", "7", "0,125"], ",", [1.2, 7.0, 0.125]),
        (["8.5", "1,220.25", "1'000"], ".", [8.5, 1220.25, 1000.0]),
        (["1.220,25", "8,5", "1.000"], ",", [1220.25, 8.5, 1000.0]),
        (["1\xa0220,25", "8,5", "1 000"], ",", [1220.25, 8.5, 1000.0]),
    ],
)
def test_marks_between_thousands_are_read_once_the_decimal_one_is_named(
    read, cells, decimal, values
):
    with pytest.raises(fastio.FormatError, match=rf"line [23]: .* decimal='\{decimal}'"):
        read("k;n\n" + "".join(f"1;{cell}\n" for cell in cells))
    ds = fastio.open("a.csv", decimal=decimal)
    assert typed(ds) == typed({"k": 1, "n": value} for value in values)


def test_a_point_is_not_dropped_where_it_is_not_between_thousands(read):
    with pytest.raises(fastio.FormatError, match=r"line 3: '0\.125'"):
        read("k;n\n1;2,5\n1;0.125\n", decimal=",")


def test_a_header_that_comes_again_is_no_record_unless_a_row_could_be_so(read, small_blocks):
    assert list(read(("q,a\n" + "why,so\nhow,no\n" * 20) * 3).column("a")) == ["so", "no"] * 60
    assert read(("n,x\n" + "1,2.5\n" * 30) * 3, "b.csv").column("x").tolist() == [2.5] * 90
    assert len(read(",a,2020\n0,x,5\n" * 3, "d.csv", header=True)) == 3
    assert len(read("0,1\n0,1\n", "c.csv", header=True)) == 1


@pytest.mark.parametrize("gap", [0, 50])
@pytest.mark.parametrize("long", [2**53 + 1, -(10**25)])
def test_a_long_integer_among_floats_is_not_rounded_in_silence(read, small_blocks, gap, long):
    with pytest.raises(fastio.FormatError, match=f"line {gap + 3}: '{long}' .* types="):
        read("id\n1.5\n" + "2\n" * gap + f"{long}\n")
    assert fastio.open("a.csv", types={"id": "str"})[-1] == {"id": str(long)}
    assert fastio.open("a.csv", types={"id": "float64"})[-1] == {"id": float(long)}


def test_rows_of_unequal_length(read):
    with pytest.raises(fastio.FormatError, match=r"line 4: it has 1 cell, .* partial=True"):
        read('a,b\n"x\ny",1\nz\n')
    assert fastio.open("a.csv", partial=True)[1] == {"a": "z", "b": None}
    with pytest.raises(fastio.FormatError, match=r"line 102: it has 3 cells, .* header="):
        read("a,b\n" + "x,1\n" * 100 + "y,2,3\n", "b.csv")
    ds = fastio.open("b.csv", header=["a", "b", "c"], skip=1, partial=True)
    assert (len(ds), ds[0]["c"], ds[100]["c"]) == (101, None, 3)


def test_two_separators_in_the_header_need_a_choice(read):
    with pytest.raises(fastio.FormatError, match=r"line 1: .* separator="):
        read("name;height, cm\nAda;170\n")
    assert fastio.open("a.csv", separator=";")[0] == {"name": "Ada", "height, cm": 170}
    assert read("name\theight, cm\nAda\t170\n", "a.tsv")[0] == {"name": "Ada", "height, cm": 170}


@pytest.mark.parametrize("cell", ['"hi" she said', '"never closed'])
def test_a_quote_that_would_swallow_text_raises(read, cell):
    with pytest.raises(fastio.FormatError, match=r"line 3: .* quoted=False"):
        read(f'n\ttext\n1\ta 5" disk\n2\t{cell}\n3\tlast\n', "a.tsv")
    assert fastio.open("a.tsv", quoted=False).column("text") == ['a 5" disk', cell, "last"]


def test_a_stray_word_is_found_in_any_block(read, small_blocks):
    cells = [*range(150), "twelve", *range(50)]
    with pytest.raises(fastio.FormatError, match=r"line 152: 'twelve' in column 'n' .* types="):
        read("n,k\n" + "".join(f"{cell},1\n" for cell in cells))
    assert fastio.open("a.csv", types={"n": "str"}).column("n") == list(map(str, cells))
    floats = fastio.open("a.csv", types={"n": "float64?"}).batch([149, 150])["n"]
    assert_same(floats, np.array([149, np.nan]))
    assert fastio.open("a.csv", fields=["k"])[150] == {"k": 1}
    with pytest.raises(fastio.FormatError, match="line 152: 'twelve' in column 'n' is no int32"):
        fastio.open("a.csv", types={"n": np.int32})


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "-2", ""], [1, -2, None]),
        (["1", "2.5", "inf"], [1.0, 2.5, np.inf]),
        (["0", "0.5", "-0.25"], [0.0, 0.5, -0.25]),
        (["True", "false", ""], [True, False, None]),
        (["2020-01-02", "NA"], [datetime.date(2020, 1, 2), None]),
        (["2020-01-02 03:04:05"], [datetime.datetime(2020, 1, 2, 3, 4, 5)]),
        (["", "NA"], [None, None]),
        (["1", "007"], None),
        (["1", "0x1F"], None),
        (["1", "12345678901234567890123"], None),
        (["01/02/2020", "03/04/2020"], None),
        (["12:30", "01:15"], None),
        (["1", "2", "many"], None),
        (["1", "true"], None),
        (["US", "NA", ""], None),
    ],
)
def test_a_type_comes_from_all_cells_of_a_column(read, small_blocks, cells, values):
    """With `values` None they stay text. Each cell fills blocks of its own."""
    ds = read("k,cell\n" + "".join(f"1,{cell}\n" * 40 for cell in cells), fields=["cell"])
    assert typed(ds.read(range(0, len(ds), 40))) == typed({"cell": v} for v in values or cells)


def test_types_come_from_all_shards(make):
    make({"d/0.csv": "a,b,c\n1,2,\n", "d/1.csv": "a;b;c\n2.5;007;x\n", "d/2.csv": "a,b,c\n"})
    ds = fastio.open("d")
    expected = typed([{"a": 1.0, "b": "2", "c": ""}, {"a": 2.5, "b": "007", "c": "x"}])
    assert typed(ds) == typed(pickle.loads(pickle.dumps(ds))) == typed(fastio.open("d")) == expected
    make({"e/0.csv": "a\n" + "1\n" * 50, "e/1.csv": "a\n2\nnone of these\n"})
    with pytest.raises(fastio.FormatError, match=r"1.csv, line 3: 'none of these'"):
        fastio.open("e")


@pytest.mark.parametrize("seed", range(16))
def test_what_pythons_writer_wrote_is_read_back_wherever_blocks_end(read, small_blocks, seed):
    rng = random.Random(seed)
    makers = {
        "n": lambda: rng.choice([None, rng.randint(-(2**63), 2**63 - 1), rng.randint(0, 9)]),
        "x": lambda: rng.choice([None, rng.random(), rng.gauss(0, 1e20)]),
        "s": lambda: "w" + "".join(rng.choices('ab ,;|\t"\n\ré0', k=rng.randrange(9))),
    }
    names = rng.sample(list(makers), 3)
    records = [{name: makers[name]() for name in names} for _ in range(60)]
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
    out = io.StringIO()
    writer = csv.DictWriter(out, names, delimiter=rng.choice(",;|\t"), quoting=quoting)
    writer.writeheader()
    for record in records:
        writer.writerow(record)
        out.write(rng.choice(["", "", "", "\n", " \r\n"]) * (seed % 2))
    text = out.getvalue().removesuffix("\r\n" * rng.randrange(2))
    assert typed(read(text)) == typed(records)


def test_it_is_parsed_once_and_again_when_it_changes_or_the_cache_is_lost(read, monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_DIR", os.path.abspath("cache"))
    sizes, parse = [], parsing._read
    monkeypatch.setattr(
        parsing, "_read", lambda text, *a: sizes.append(len(text)) or parse(text, *a)
    )
    body = "".join(f"{k},{'x' * 90}\n" for k in range(60_000))
    for ds in (read("n,s\n" + body), fastio.open("a.csv")):
        assert_same(ds.column("n"), np.arange(60_000))
        assert ds.batch([0, 59_999])["s"] == ["x" * 90] * 2
    assert len(sizes) > 1 and sum(sizes) == len(body)
    ds = fastio.open("a.csv")
    shutil.rmtree("cache")
    assert ds[59_999]["n"] == 59_999
    assert list(read("n,s\n5,y\n")) == [{"n": 5, "s": "y"}]


@pytest.mark.parametrize(
    "options",
    [
        {"separator": "ab"},
        {"decimal": ";"},
        {"skip": -1},
        {"header": "a"},
        {"header": False},
        {"types": {"age": "complex"}},
        {"types": {"size": int}},
        {"encoding": "elvish"},
    ],
    ids=str,
)
def test_a_bad_option_is_refused(read, options):
    with pytest.raises(ValueError, match=next(iter(options)).removesuffix("s")):
        read(CLEAN, **options)
