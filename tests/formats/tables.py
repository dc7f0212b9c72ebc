"""Random tables, and what pyarrow says that one holds, in the form that fastio promises."""

import datetime
import decimal
import math
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def _dtype(type_):
    is_ = pa.types
    if is_.is_integer(type_) or is_.is_floating(type_) or is_.is_boolean(type_):
        return pa.array([], type_).to_numpy(zero_copy_only=False).dtype
    return None


def _array_type(field):
    """The dtype and rank of a column whose values are arrays, unless they have a null."""
    type_, is_ = field.type, pa.types
    name = getattr(type_, "extension_name", "") or str(
        (field.metadata or {}).get(b"ARROW:extension:name")
    )
    if is_.is_dictionary(type_) or is_.is_run_end_encoded(type_):
        return _array_type(pa.field("", type_.value_type))
    if isinstance(type_, pa.FixedShapeTensorType):
        return _dtype(type_.value_type), type_.shape
    if "datasets.features" in name:
        type_ = getattr(type_, "storage_type", type_)
    levels = []
    while "list" in str(type_).partition("<")[0] or is_.is_dictionary(type_):
        levels += [] if is_.is_dictionary(type_) else [getattr(type_, "list_size", -1)]
        type_ = type_.value_type
    is_regular = len(levels) < 2 or -1 not in levels or "datasets.features" in name
    return _dtype(type_) if is_regular else None, levels if levels and -1 not in levels else None


def _has_null(value):
    return value is None or (isinstance(value, list) and any(map(_has_null, value)))


def records_of(table):
    columns = {}
    for field, column in zip(table.schema, table.columns, strict=True):
        dtype, shape = _array_type(field)
        values = column.to_pylist()
        for k, value in enumerate(values):
            if dtype is not None and not _has_null(value):
                array = np.array(value, dtype)
                values[k] = array.reshape(shape) if shape else array if array.ndim else array[()]
        columns[field.name] = values
    return [{name: values[k] for name, values in columns.items()} for k in range(len(table))]


def is_same(one, other):
    if type(one) is not type(other):
        return False
    if isinstance(one, np.ndarray | np.generic):
        alike = (one.dtype, one.shape) == (other.dtype, other.shape)
        return alike and np.array_equal(one, other, equal_nan=one.dtype.kind == "f")
    if isinstance(one, dict):
        return list(one) == list(other) and is_same(list(one.values()), list(other.values()))
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(is_same, one, other))
    return one == other or (isinstance(one, float) and math.isnan(one) and math.isnan(other))


def check(ds, table):
    expected = records_of(table)
    assert len(ds) == len(expected) and ds.fields == table.schema.names
    for record, wanted in zip(ds, expected, strict=True):
        assert is_same(record, wanted), (record, wanted)
    order = np.random.default_rng(0).permutation(len(ds))
    assert is_same(ds.read(order), [expected[k] for k in order])
    return expected


LEAVES = {
    **{name: lambda rng: rng.randrange(128) for name in ("int8", "uint16", "int32", "uint64")},
    "float32": lambda rng: rng.choice([0.5, math.nan, -3.0]),
    "float64": lambda rng: rng.random(),
    "bool": lambda rng: rng.random() < 0.5,
    "string": lambda rng: "é山x"[: rng.randrange(4)],
    "large_string": lambda rng: "y" * rng.randrange(20),
    "binary": lambda rng: rng.randbytes(rng.randrange(4)),
    "null": lambda rng: None,
    "timestamp[us]": lambda rng: datetime.datetime(2020, 1, rng.randint(1, 28)),
    "date32": lambda rng: datetime.date(2020, 1, rng.randint(1, 28)),
}


def random_type(rng, depth=0):
    """A type, and what draws one of its values."""
    kind = rng.choice(
        ["leaf"] * (3 + 3 * depth) + ["list", "list", "large", "fixed", "struct", "map", "odd"]
    )
    if kind == "leaf":
        name = rng.choice(list(LEAVES))
        return pa.type_for_alias(name), LEAVES[name]
    if kind == "odd":
        return rng.choice([
            (pa.binary(3), lambda rng: rng.randbytes(3)),
            (pa.decimal128(5, 2), lambda rng: decimal.Decimal(rng.randrange(999)) / 100),
            (pa.dictionary(pa.int8(), pa.string()), lambda rng: rng.choice("abc")),
            (pa.string_view(), lambda rng: "z" * rng.randrange(30)),
        ])  # fmt: skip
    type_, sure = random_type(rng, depth + 1)
    draw = sometimes_null(sure, rng.choice([0, 0, 0.1]))
    if kind == "struct":
        return pa.struct({"a": type_, "b": pa.int8()}), lambda rng: {"a": draw(rng), "b": 1}
    if kind == "map":
        return pa.map_(pa.string(), type_), lambda rng: [
            (k, draw(rng)) for k in "pq"[: rng.randrange(3)]
        ]
    if kind == "fixed":
        return pa.list_(type_, 2), lambda rng: [draw(rng), draw(rng)]
    make = pa.list_ if kind == "list" else pa.large_list
    return make(type_), lambda rng: [draw(rng) for _ in range(rng.choice([0, 1, 3, 11]))]


def sometimes_null(draw, share):
    return lambda rng: None if rng.random() < share else draw(rng)


def special_arrays(rng, count):
    """Those that pyarrow does not build from values."""
    numbers = pa.array(range(count), pa.int16())
    codes = pa.array([rng.randrange(2) for _ in range(count)], pa.int8())
    texts = pa.array(list(map(str, range(count))), pa.string())
    ids = pa.array([uuid.UUID(int=k).bytes for k in range(count)], pa.binary(16))
    cells = pa.FixedSizeListArray.from_arrays(pa.array(range(6 * count), pa.float32()), 6)
    return [
        pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(pa.float32(), [2, 3]), cells),
        pa.ExtensionArray.from_storage(pa.uuid(), ids),
        pa.DictionaryArray.from_arrays(codes, pa.array([5, None], pa.int64())),
        pa.UnionArray.from_sparse(codes, [numbers, texts]),
        pa.UnionArray.from_dense(codes, pa.array(range(count), pa.int32()), [numbers, texts]),
        pa.RunEndEncodedArray.from_arrays([count], [1.5]),
        pa.array([[k] * (k % 3) for k in range(count)], pa.list_view(pa.int32())),
    ]


def random_table(rng, count, n_columns, kind):
    """One that pyarrow can write in this kind of file and read again. It is a slice of another."""
    columns = {}
    while len(columns) < n_columns:
        type_, draw = random_type(rng)
        draw = sometimes_null(draw, rng.choice([0, 0, 0.3]))
        try:
            array = pa.array([draw(rng) for _ in range(count + 3)], type_)
            array = rng.choice(special_arrays(rng, count + 3)) if rng.random() < 0.15 else array
            read_back(kind, written(kind, pa.table({"x": array[3:]}), 4)).validate(full=True)
        except (pa.ArrowException, OSError):
            continue
        columns[f"c.{len(columns)}"] = array[3:]
    return pa.table(columns)


def written(kind, table, rows, **options):
    """In groups of so many rows, with an empty one among them."""
    sink = pa.BufferOutputStream()
    if kind == "parquet":
        writer = pq.ParquetWriter(sink, table.schema, write_page_checksum=True, **options)
    else:
        new = pa.ipc.new_stream if kind in ("stream", "legacy", "zstd") else pa.ipc.new_file
        codec = kind if kind in ("lz4", "zstd") else None
        options = pa.ipc.IpcWriteOptions(compression=codec, use_legacy_format=kind == "legacy")
        writer = new(sink, table.schema, options=options)
    with writer:
        for start in range(0, len(table), rows):
            for batch in table.slice(start, rows).combine_chunks().to_batches():
                writer.write_batch(batch)
                if not start:
                    writer.write_batch(batch.slice(0, 0))
    return sink.getvalue().to_pybytes()


def read_back(kind, data):
    if kind == "parquet":
        file = pq.ParquetFile(pa.BufferReader(data))
        if not file.num_row_groups:  # pyarrow 18 can't read that.
            return file.schema_arrow.empty_table()
        return file.read(use_threads=False)
    return (pa.ipc.open_file if data.startswith(b"ARROW1") else pa.ipc.open_stream)(data).read_all()
