"""Nested values as bytes: a tag, then what docs/format.md lists for it. No code is ever named."""

cimport numpy as cnp
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.string cimport memcmp, memcpy
from fastio_h cimport *
from fastio._core.libfastio cimport Buffer, bytes_at, is_number, is_tensor, limit_of, new_array

import functools
import json
import sys
from collections.abc import Mapping

import numpy as np

from fastio._base import limits
from fastio._base.dtypes import dtype_from_json, dtype_to_json, extended_dtype
from fastio.errors import FormatError

cdef extern from "Python.h":
    int Py_EnterRecursiveCall(const char *where) except -1
    void Py_LeaveRecursiveCall()
    void *PyUnicode_DATA(object text)


@functools.lru_cache(maxsize=256)
def dtype_text(dtype: DTypeLike) -> bytes:
    return json.dumps(dtype_to_json(dtype), separators=(",", ":")).encode()


@functools.lru_cache(maxsize=256)
def _text_dtype(text: bytes) -> np.dtype[Any]:
    return dtype_from_json(json.loads(text))


cdef cnp.ndarray as_array(value):
    """The value as a C-order array, or None if it is no array, NumPy scalar or tensor."""
    if not cnp.PyArray_CheckExact(value):
        if is_tensor(value):
            value = tensor_values(value)
        elif not isinstance(value, (np.ndarray, np.generic)) or hasattr(value, "_mask"):
            return None
        value = np.asarray(value)
    if cnp.PyArray_NDIM(value) > FIO_MAX_RANK:
        raise ValueError(f"an array has {value.ndim} dimensions; the limit is {FIO_MAX_RANK}")
    return value if cnp.PyArray_IS_C_CONTIGUOUS(value) else np.ascontiguousarray(value)


cdef tensor_values(tensor):
    torch = sys.modules["torch"]
    if tensor.device.type != "cpu" or tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"a tensor must be dense and on the CPU; this one is on {tensor.device}")
    tensor = tensor.detach().resolve_conj().resolve_neg()
    name = str(tensor.dtype).removeprefix("torch.")
    if name == "bfloat16" or name.startswith("float8"):
        raw = tensor.view(torch.int16 if name == "bfloat16" else torch.uint8)
        return raw.numpy().view(extended_dtype(name))
    return tensor.numpy()


cdef scalar_of(array):
    try:
        return array[()]
    except SystemError:  # NumPy's word for a code point that does not exist
        raise ValueError("a string holds an impossible character") from None


# Every record repeats the names of its fields and of NumPy's functions, and hashes them.
cdef list _recent_names = [""] * 256


cdef str name_at(const uint8_t *data, size_t nbytes, const char *errors):
    if not 1 < nbytes <= 32:
        return PyUnicode_DecodeUTF8(<char *>data, nbytes, <char *>errors)
    cdef uint8_t place = nbytes + 7 * data[0] + 31 * data[nbytes // 2] + 101 * data[nbytes - 1]
    cdef str name = <str>_recent_names[place]
    if len(name) != <Py_ssize_t>nbytes or memcmp(PyUnicode_DATA(name), data, nbytes):
        name = PyUnicode_DecodeUTF8(<char *>data, nbytes, <char *>errors)
        if len(name) == <Py_ssize_t>nbytes:  # so it is ASCII, and is held as these bytes
            _recent_names[place] = name
    return name


cdef bytes utf8(text):
    return str.encode(text, "utf-8", "surrogatepass")


cdef inline int put_tag(Buffer out, char tag) except -1:
    return out.add(&tag, 1)


cdef int put_sized(Buffer out, char tag, bytes data) except -1:
    put_tag(out, tag)
    out.add_varint(len(data))
    return out.add(bytes_at(data), len(data))


cdef int put_object(Buffer out, value, int64_t depth_left) except -1:
    cdef int64_t whole
    cdef double[2] real
    cdef int overflow = 0
    cdef cnp.ndarray array
    kind = type(value)
    if value is None or kind is bool:
        return put_tag(out, b"N" if value is None else b"T" if value else b"F")
    if kind is int:
        whole = PyLong_AsLongLongAndOverflow(value, &overflow)
        if overflow:
            return put_sized(
                out, b"I", value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True))
        put_tag(out, b"-" if whole < 0 else b"+")
        return out.add_varint(~whole if whole < 0 else whole)
    if kind is float or kind is complex:
        real[0], real[1] = value.real, value.imag
        put_tag(out, b"f" if kind is float else b"c")
        return out.add(real, 8 if kind is float else 16)
    if kind is str or kind is np.str_:
        return put_sized(out, b"s" if kind is str else b"U", utf8(value))
    if kind is bytes or kind is np.bytes_:
        return put_sized(out, b"b" if kind is bytes else b"S", bytes(memoryview(value)))
    if kind is list or kind is tuple or kind is dict or isinstance(value, Mapping):
        return put_container(out, value, depth_left)
    array = as_array(value)
    if array is None:
        raise TypeError(f"a value of type {kind.__qualname__} can't be saved")
    put_sized(out, b"g" if isinstance(value, np.generic) else b"a", dtype_text(array.dtype))
    out.add_varint(array.ndim)
    for axis in range(array.ndim):
        out.add_varint(array.shape[axis])
    return out.add(cnp.PyArray_DATA(array), cnp.PyArray_NBYTES(array))


cdef int put_container(Buffer out, value, int64_t depth_left) except -1:
    if depth_left == 0:
        raise ValueError(limits.DEPTH.refusal("the nesting"))
    cdef bint sequence = type(value) is list or type(value) is tuple
    cdef tuple items = tuple(value if sequence else value.items())
    put_tag(out, b"l" if type(value) is list else b"t" if sequence else b"d")
    out.add_varint(len(items))
    Py_EnterRecursiveCall(" while saving a nested value")
    try:
        for item in items:
            if sequence:
                put_object(out, item, depth_left - 1)
            else:
                if isinstance(item[0], Mapping) or is_tensor(item[0]):  # read back unhashable
                    raise TypeError(f"a key of type {type(item[0]).__qualname__} can't be saved")
                put_object(out, item[0], depth_left - 1)
                put_object(out, item[1], depth_left - 1)
    finally:
        Py_LeaveRecursiveCall()
    return 0


cpdef bytes encode_object(value: Any):
    cdef Buffer out = Buffer.__new__(Buffer)
    put_object(out, value, limit_of(limits.DEPTH))
    return out.to_bytes()


cdef bint survives_encoding(value, set seen, int depth_left) except -1:
    """Whether `decode_object` gives all that a pickle would: types, layout and shared parts."""
    kind = type(value)
    if kind is int or kind is float or kind is bool or value is None:
        return True
    if kind is str or kind is bytes:
        if len(value) < 64:
            return True
    elif kind is not cnp.ndarray and isinstance(value, np.generic):
        return kind is value.dtype.type and is_canonical(value.dtype)
    if (address := <size_t><void *>value) in seen or depth_left == 0:
        return False
    seen.add(address)
    if kind is cnp.ndarray:
        return (cnp.PyArray_IS_C_CONTIGUOUS(value) and cnp.PyArray_ISWRITEABLE(value)
                and cnp.PyArray_NDIM(value) <= FIO_MAX_RANK and is_canonical((<cnp.ndarray>value).descr))
    if kind is dict:
        for key, item in (<dict>value).items():
            if type(key) is not str or not survives_encoding(item, seen, depth_left - 1):
                return False
    elif kind is list or kind is tuple:
        for item in value:
            if not survives_encoding(item, seen, depth_left - 1):
                return False
    return kind is dict or kind is list or kind is tuple or kind is str or kind is bytes


cdef bint is_canonical(cnp.dtype dtype) except -1:
    return (is_number(dtype) and dtype.type_num not in (cnp.NPY_LONGLONG, cnp.NPY_ULONGLONG)
            and dtype.type_num not in (cnp.NPY_LONGDOUBLE, cnp.NPY_CLONGDOUBLE)
            and dtype.metadata is None)


def encode_exactly(value: Any) -> bytes | None:
    """As `encode_object`, or None if decoding might lose something that a pickle would keep."""
    depth = min(limit_of(limits.DEPTH), <uint64_t>16)
    return encode_object(value) if survives_encoding(value, set(), depth) else None


cdef inline const uint8_t *take(Unread *unread, uint64_t nbytes) except NULL:
    if nbytes > unread.nbytes:
        raise ValueError("a nested value ends early")
    unread.next += nbytes
    unread.nbytes -= nbytes
    return unread.next - nbytes


cdef int64_t take_varint(Unread *unread) except -1:
    cdef int64_t value
    cdef const uint8_t *end = fio_get_varint(unread.next, unread.next + unread.nbytes, &value)
    if end == NULL:
        take(unread, FIO_MAX_VARINT_NBYTES)  # which raises if the bytes ran out first
        raise ValueError("a nested value holds a number that never ends")
    take(unread, end - unread.next)
    return value


cdef bytes take_sized(Unread *unread):
    cdef int64_t nbytes = take_varint(unread)
    return PyBytes_FromStringAndSize(<const char *>take(unread, nbytes), nbytes)


cdef cnp.ndarray take_array(Unread *unread):
    cdef cnp.dtype dtype = _text_dtype(take_sized(unread))
    cdef int64_t[FIO_MAX_RANK] dims
    cdef int64_t rank = take_varint(unread)
    if rank > FIO_MAX_RANK:
        raise ValueError(f"a nested array has {rank} dimensions")
    cdef object nbytes = dtype.itemsize
    for axis in range(rank):
        dims[axis] = take_varint(unread)
        nbytes *= dims[axis]
    cdef const uint8_t *data = take(unread, min(nbytes, INT64_MAX))
    cdef cnp.ndarray array = new_array(dtype, rank, dims)
    memcpy(cnp.PyArray_DATA(array), data, nbytes)
    return array


cdef take_object(Unread *unread, int64_t depth_left):
    cdef char tag = take(unread, 1)[0]
    cdef double[2] real
    cdef int64_t count
    if tag == b"+":
        return take_varint(unread)
    if tag == b"-":
        return ~take_varint(unread)
    if tag == b"f":
        memcpy(real, take(unread, 8), 8)
        return real[0]
    if tag == b"s" or tag == b"U":
        count = take_varint(unread)
        text = PyUnicode_DecodeUTF8(<char *>take(unread, count), count, "surrogatepass")
        return text if tag == b"s" else np.str_(text)
    if tag == b"N" or tag == b"T" or tag == b"F":
        return None if tag == b"N" else tag == b"T"
    if tag == b"l" or tag == b"t" or tag == b"d":
        return take_container(unread, tag, depth_left)
    if tag == b"b" or tag == b"S":
        return take_sized(unread) if tag == b"b" else np.bytes_(take_sized(unread))
    if tag == b"a" or tag == b"g":
        return take_array(unread) if tag == b"a" else scalar_of(take_array(unread))
    if tag == b"I":
        return int.from_bytes(take_sized(unread), "little", signed=True)
    if tag == b"c":
        memcpy(real, take(unread, 16), 16)
        return complex(real[0], real[1])
    raise ValueError(f"a nested value has the unknown tag {<uint8_t>tag}")


cdef take_container(Unread *unread, char tag, int64_t depth_left):
    if depth_left == 0:
        raise FormatError(limits.DEPTH.refusal("the nesting"))
    cdef int64_t count = take_varint(unread), k
    Py_EnterRecursiveCall(" while reading a nested value")
    try:
        if tag != b"d":
            items = [take_object(unread, depth_left - 1) for k in range(count)]
            return items if tag == b"l" else tuple(items)
        entries = {}
        for k in range(count):
            key = take_object(unread, depth_left - 1)
            entries[key] = take_object(unread, depth_left - 1)
        return entries
    finally:
        Py_LeaveRecursiveCall()


cdef object_at(const uint8_t *data, uint64_t nbytes):
    """Raises ValueError for bytes that are no value."""
    cdef Unread unread = Unread(data, nbytes)
    try:
        value = take_object(&unread, limit_of(limits.DEPTH))
    except (TypeError, RecursionError) as error:
        raise ValueError(f"a nested value is malformed: {error}") from None
    if unread.nbytes:
        raise ValueError("a nested value is followed by other bytes")
    return value


def decode_object(data: bytes | memoryview) -> Any:
    cdef Py_buffer view
    PyObject_GetBuffer(data, &view, PyBUF_SIMPLE)
    try:
        return object_at(<const uint8_t *>view.buf, view.len)
    finally:
        PyBuffer_Release(&view)
