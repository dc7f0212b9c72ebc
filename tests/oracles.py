"""Plain twins of the fast code: a .fio reader written from docs/format.md, and NumPy padding."""

import datetime as dt
import io
import json
import struct
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import ml_dtypes
import numpy as np
import zstandard


def _table_entry(value):
    for _ in range(8):
        value = (value >> 1) ^ (0x82F63B78 if value & 1 else 0)
    return value


_TABLE = [_table_entry(byte) for byte in range(256)]
_NUMBER_TYPES = [bool, int, float, np.bool_, np.int8, np.int16, np.int32, np.int64, np.uint8]
_NUMBER_TYPES += [np.uint16, np.uint32, np.uint64, np.float16, np.float32, np.float64]
_NUMBER_TYPES += [np.longlong, np.ulonglong]


def crc32c(data, crc=0):
    crc ^= 0xFFFFFFFF
    for byte in data:
        crc = (crc >> 8) ^ _TABLE[(crc ^ byte) & 255]
    return crc ^ 0xFFFFFFFF


def _sealed(data, salt=0):
    assert crc32c(data[:-4], salt) == int.from_bytes(data[-4:], "little")
    return data[:-4]


def _varint(stream):
    value = shift = 0
    while True:
        byte = stream.read(1)[0]
        value |= (byte & 127) << shift
        shift += 7
        if byte < 128:
            return value


def _dtype(value):
    if isinstance(value, list):
        return np.dtype((_dtype(value[0]), tuple(value[1])))
    if isinstance(value, dict):
        return np.dtype({**value, "formats": [_dtype(member) for member in value["formats"]]})
    return np.dtype(value if value[0] in "<>|" else getattr(ml_dtypes, value))


def _array(data, dtype, shape):
    return np.ndarray(shape, dtype, bytearray(data))


def _time(tag, text):
    if tag == "P":
        return dt.timedelta(microseconds=int(text) // 1000)
    if tag == "E":
        return Decimal(text)
    text, _, zone = text.rstrip("]").partition("[")
    value = {"D": dt.date, "H": dt.time, "M": dt.datetime}[tag].fromisoformat(text)
    return value.astimezone(ZoneInfo(zone)) if zone else value


def _object(stream):
    tag = stream.read(1).decode()
    if tag in "NTF":
        return {"N": None, "T": True, "F": False}[tag]
    if tag in "fc":
        parts = struct.unpack("<d", stream.read(8)) if tag == "f" else None
        return parts[0] if parts else complex(*struct.unpack("<2d", stream.read(16)))
    count = _varint(stream)
    if tag in "+-":
        return count if tag == "+" else -1 - count
    if tag in "lt":
        return (list if tag == "l" else tuple)([_object(stream) for _ in range(count)])
    if tag == "d":
        return dict([(_object(stream), _object(stream)) for _ in range(count)])
    data = stream.read(count)
    if tag in "ag":
        dtype = _dtype(json.loads(data))
        shape = [_varint(stream) for _ in range(_varint(stream))]
        array = _array(stream.read(dtype.itemsize * int(np.prod(shape))), dtype, shape)
        return array if tag == "a" else array[()]
    if tag in "DHMPE":
        return _time(tag, data.decode())
    if tag in "sU":
        return (str if tag == "s" else np.str_)(data.decode("utf-8", "surrogatepass"))
    return {"b": data, "S": np.bytes_(data), "I": int.from_bytes(data, "little", signed=True)}[tag]


def _value(kind, dtype, shape, data):
    if kind in ("bytes", "str"):
        return data if kind == "bytes" else data.decode("utf-8", "surrogatepass")
    if kind == "object":
        return _object(io.BytesIO(data))
    if dtype is None:
        return [] if kind == "list" else ()
    array = _array(data, dtype, shape)
    if kind in ("array", "scalar", "number"):
        return {"array": array, "scalar": array[()], "number": array.tolist()}[kind]
    items = array.tolist()
    if kind.startswith("mixed"):
        items = [_NUMBER_TYPES[t](x) for x, t in zip(items, data[array.nbytes :], strict=True)]
    return items if kind.endswith("list") else tuple(items)


class PlainFio:
    """Reads a whole closed file, through its index and checking every checksum."""

    def __init__(self, path):
        self.data = data = Path(path).read_bytes()
        magic, version, self.part, self.parts, self.shard, self.file_id, self.previous_id = (
            struct.unpack("<8s4I16s16s", _sealed(data[:60]))
        )
        assert (magic, version) == (b"\x89FIO\r\n\x1a\n", 1)
        self.salt = crc32c(self.file_id)
        assert data[4096:4196] == data[8192:8292]
        slot = struct.unpack("<7Q10I", _sealed(data[4096:4196], self.salt))
        _, count, end, directory, metadata, state, _, self.flags = slot[:8]
        assert end == len(data)
        self.metadata = _object(io.BytesIO(self._block(metadata, b"META"))) if metadata else {}
        self.state = json.loads(self._block(state, b"STAT")) if state else None
        self.directory = json.loads(self._block(directory, b"DIRY")) if directory else {}

        names = self.directory.get("columns") or []
        columns = [b"".join(self._entries(k, count)) for k in range(1 + len(names))]
        assert [crc32c(column) for column in columns] == list(slot[8 : 9 + len(names)])
        self.offsets = np.frombuffer(columns[0], "<u8").tolist()
        self.lengths = {
            name: np.frombuffer(column, "<u4").tolist()
            for name, column in zip(names, columns[1:], strict=True)
        }
        self.records, self.keys, self.properties = [], [], []
        for number, offset in enumerate(self.offsets):
            self._frame(number, offset)

    def _block(self, offset, kind):
        header = struct.unpack("<8s16s4sI3QI", _sealed(self.data[offset : offset + 64]))
        assert header[:3] == (b"\xfbFIOBLK\n", self.file_id, kind) and header[4] == offset
        payload = self.data[offset + 64 : offset + 64 + header[6]]
        assert crc32c(payload) == header[7]
        return payload

    def _entries(self, column, count):
        for k, start in enumerate(self.directory.get("extents", [])):
            capacity = 64 << max(k // 4 - 1, 0)
            width, taken = 4 if column else 8, min(capacity, count)
            start += (4 + 4 * column) * capacity if column else 0
            yield self.data[start : start + width * taken]
            count -= taken

    def _frame(self, number, offset):
        check, size, schema, flags = struct.unpack_from("<IIHB", self.data, offset)
        assert check == crc32c(self.data[offset + 4 : offset + size], self.salt) ^ number
        header = io.BytesIO(self.data[offset + 11 : offset + size])
        if schema == 0xFFFF:
            schema = json.loads(header.read(int.from_bytes(header.read(4), "little")))
        else:
            schema = self.directory["schemas"][schema]
        offset += size
        values = {}
        for name, kind, dtype, rank in schema["fields"]:
            dtype = None if dtype is None else _dtype(dtype)
            shape = [_varint(header) for _ in range(rank)]
            packed = _varint(header) if flags & 1 else 0
            item = (1 if dtype is None else dtype.itemsize) + kind.startswith("mixed")
            data = self.data[offset : offset + (packed or item * int(np.prod(shape)))]
            assert crc32c(data) == int.from_bytes(header.read(4), "little")
            offset += len(data)
            values[name] = _value(
                kind, dtype, shape, zstandard.decompress(data) if packed else data
            )
        self.keys.append(values.pop(-1, None))
        self.properties.append(values.pop(-2, None))
        items = list(values.values())
        forms = {"dict": values, "list": items, "tuple": tuple(items), "single": values.get(0)}
        self.records.append(forms[schema["form"]])


def _prepared(arrays, rule):
    arrays = [np.asarray(array)[: rule.max_length] for array in arrays]
    dtype = arrays[0].dtype.newbyteorder("=") if rule.dtype is None else rule.dtype
    if dtype.kind in "iu":
        arrays = [np.array(array.astype(object) + rule.shift).astype(dtype) for array in arrays]
    else:
        arrays = [array.astype(dtype) for array in arrays]
        arrays = [array + dtype.type(rule.shift) if rule.shift else array for array in arrays]
    return arrays, np.array([len(array) for array in arrays], np.int64), dtype


def plain_pad(arrays, rule):
    """(values, lengths, mask)"""
    arrays, lengths, dtype = _prepared(arrays, rule)
    shape = np.max([array.shape for array in arrays], axis=0)
    if rule.length is not None:
        shape[0] = min(width for width in np.atleast_1d(rule.length) if width >= shape[0])
    shape[0] += -shape[0] % rule.multiple_of
    values = np.full((len(arrays), *shape), rule.value or 0, dtype)
    mask = np.zeros((len(arrays), shape[0]), bool)
    for row, array in enumerate(arrays):
        start = shape[0] - len(array) if rule.side == "left" else 0
        rows = slice(start, start + len(array))
        values[(row, rows, *map(slice, array.shape[1:]))] = array
        mask[row, rows] = True
    return values, lengths, mask


def plain_pack(arrays, rule):
    """(values, lengths, offsets, positions)"""
    arrays, lengths, _ = _prepared(arrays, rule)
    if rule.first is not None:
        for array in arrays:
            array[:1] = rule.first
    offsets = np.cumsum([0, *lengths], dtype=np.int32)
    return np.concatenate(arrays), lengths, offsets, np.concatenate(list(map(np.arange, lengths)))


def assert_same(found, expected):
    """Equal, and of the same types, dtypes and order all the way down. NaN equals NaN."""
    assert type(found) is type(expected), (found, expected)
    if isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        assert len(found) == len(expected), (found, expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray | np.generic):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if expected.dtype.names:
            for name in expected.dtype.names:
                assert_same(found[name], expected[name])
        elif expected.dtype in (np.longdouble, np.clongdouble):  # They have unused bytes.
            assert np.array_equal(found, expected)
        else:
            assert found.tobytes() == expected.tobytes(), (found, expected)
    else:
        assert repr(found) == repr(expected)
