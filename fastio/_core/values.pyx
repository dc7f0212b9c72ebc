# distutils: extra_compile_args = -O2
"""Python values as typed bytes, and back. The saver and the batches of decoded records share it."""

cimport cython
cimport numpy as cnp
from fastio._core.libfastio cimport *
from fastio._core.files cimport Span, is_plain
from fastio._core.layouts cimport (
    ARRAY, BYTES, LIST, MIXED_LIST, MIXED_TUPLE, NUMBER, OBJECT, SCALAR, STR, TUPLE, CoreLayout,
    Kind, core_layout_of,
)

from collections.abc import Mapping

import numpy as np

from fastio._base import limits
from fastio._base.extras import imported
from fastio._base.layouts import KINDS, Hidden, layout_of
from fastio._base.records import Single
from fastio._core.conversions import dtype_text, tensor_values, text_dtype
from fastio._core.messages import field_label
from fastio.errors import FormatError

cdef extern from "Python.h":
    int Py_EnterRecursiveCall(const char *where) except -1
    void Py_LeaveRecursiveCall()

cdef extern from "numpy/arrayobject.h":
    object PyArray_Scalar(void *data, cnp.dtype dtype, void *parent)
    void PyArray_ScalarAsCtype(object scalar, void *value)

# A mixed list's type bytes count into this, so the order is part of the file format.
cdef tuple _NUMBER_TYPES = (
    bool, int, float, np.bool_, np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16,
    np.uint32, np.uint64, np.float16, np.float32, np.float64, np.longlong, np.ulonglong,
)
cdef dict _TYPE_BYTES = {kind: code for code, kind in enumerate(_NUMBER_TYPES)}
cdef dict _SCALAR_DTYPES = {kind: np.dtype(kind) for kind in _NUMBER_TYPES[3:]}


@cython.no_gc
cdef class Integers:
    """A field of a record on its way into a batch, which stands for a list of Python ints."""


@cython.no_gc
@cython.freelist(32)
cdef class FieldValue:
    """One field of a record in memory."""

    cdef void hold(self, bytes data) noexcept:
        self.owner, self.data, self.nbytes = data, bytes_at(data), len(data)

    cdef void set_number(self, dtype, const void *data, size_t nbytes) noexcept:
        self.kind, self.dtype, self.data, self.nbytes = NUMBER, dtype, self.small, nbytes
        memcpy(self.small, data, nbytes)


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


cdef bint read_integer(FieldValue field, value) except -1:
    cdef int overflow = 0
    cdef int64_t whole = PyLong_AsLongLongAndOverflow(value, &overflow)
    if overflow:
        if overflow < 0 or value >> 64:
            return False
        whole = <int64_t><uint64_t>value
    field.set_number(UINT64 if overflow else INT64, &whole, 8)
    return True


cdef bint read_uniform_list(FieldValue field, tuple items) except -1:
    """For a list whose items are all Python ints, all floats, all bools or all complex."""
    cdef Py_ssize_t count = len(items), k
    cdef int overflow = 0
    cdef int64_t whole
    cdef bint wide = False
    kind = type(items[0])
    for item in items:
        if type(item) is not kind:
            return False
    if kind is not int:
        if kind is not float and kind is not bool and kind is not complex:
            return False
        field.dtype = FLOAT64 if kind is float else BOOL if kind is bool else COMPLEX128
        field.hold(np.array(items, field.dtype).tobytes())
        return True
    field.hold(PyBytes_FromStringAndSize(NULL, 8 * count))
    cdef uint8_t *out = <uint8_t *>field.data
    for k in range(count):
        whole = PyLong_AsLongLongAndOverflow(items[k], &overflow)
        if overflow:
            return False
        wide |= whole != <int32_t>whole
        memcpy(out + 8 * k, &whole, 8)
    if not wide:  # Token ids, most often: half the bytes to store and to read.
        for k in range(1, count):
            memcpy(out + 4 * k, out + 8 * k, 4)
        field.nbytes = 4 * count
    field.dtype = INT64 if wide else INT32
    return True


cdef bint read_mixed_list(FieldValue field, tuple items) except -1:
    """For other lists of numbers, if one dtype holds them all exactly."""
    kinds = set(map(type, items))
    if not kinds <= _TYPE_BYTES.keys():
        return False
    exact = [item.item() if isinstance(item, np.generic) else item for item in items]
    dtype = np.result_type(*kinds)
    if int in kinds and dtype.kind == "i" and max(exact) > INT64_MAX and min(exact) >= 0:
        dtype = UINT64
    try:
        values = np.array(exact, dtype)
    except OverflowError:
        return False
    for kept, item in zip(values.tolist(), exact):
        if kept != item and item == item:
            return False
    field.dtype = dtype
    field.hold(values.tobytes() + bytes([_TYPE_BYTES[type(item)] for item in items]))
    return True


cdef bint read_list(FieldValue field, value) except -1:
    cdef bint is_list = isinstance(value, list)
    if value and type(value[0]) not in _TYPE_BYTES and type(value[0]) is not complex:
        return False
    cdef tuple items = tuple(value)
    field.kind = LIST if is_list else TUPLE
    if not items:
        field.hold(b"")
    elif not read_uniform_list(field, items):
        field.kind = MIXED_LIST if is_list else MIXED_TUPLE
        if not read_mixed_list(field, items):
            return False
    field.rank, field.dims[0] = 1, len(items)
    return True


cdef FieldValue field_value_of(name, value, bint saving):
    """Sorts a value into its kind. Only when `saving` are strings and nested values encoded."""
    cdef FieldValue field = FieldValue.__new__(FieldValue)
    cdef cnp.ndarray array = None
    cdef double[2] real
    cdef uint8_t flag
    cdef int axis
    field.name, field.value = name, value
    kind = type(value)
    if kind is Integers:
        field.kind, field.dtype = LIST, INT64 if (<Integers>value).wide else INT32
        field.rank, field.dims[0] = 1, (<Integers>value).count
        field.hold((<Integers>value).data)
        return field
    is_usual = (kind is int or kind is list or kind is str or kind is float or kind is bytes
                or kind is dict or value is None or cnp.PyArray_CheckExact(value))
    if not is_usual and (dtype := _SCALAR_DTYPES.get(kind)) is not None:  # as a table's cells are
        field.kind, field.dtype, field.data = SCALAR, dtype, field.small
        field.nbytes = (<cnp.dtype>dtype).itemsize
        PyArray_ScalarAsCtype(value, field.small)
        return field
    if not (saving or is_usual or isinstance(value, np.generic)):
        # A batch need not give the type back, so an IntEnum or a torch.Size counts as its base.
        for base in (bool, int, float, list, tuple):
            if kind is base or isinstance(value, base):
                kind = base
                break

    if kind is int:
        if read_integer(field, value):
            return field
    elif kind is float:
        real[0] = value
        field.set_number(FLOAT64, real, 8)
        return field
    elif kind is complex:
        real[0], real[1] = value.real, value.imag
        field.set_number(COMPLEX128, real, 16)
        return field
    elif kind is bool:
        flag = value
        field.set_number(BOOL, &flag, 1)
        return field
    elif kind is list or kind is tuple:
        if read_list(field, value):
            return field
    elif kind is Span and not saving:
        field.kind, field.dtype, field.nbytes = ARRAY, value.dtype, min(value.nbytes, INT64_MAX)
        field.rank = len(value.shape)
        for axis in range(field.rank):
            field.dims[axis] = value.shape[axis]
        return field
    elif value is not None and not isinstance(value, (str, bytes, dict)):
        array = as_array(value)

    if array is not None and (array.descr.type_num < cnp.NPY_OBJECT or is_plain(array.descr)):
        field.kind = ARRAY if value is array or not isinstance(value, np.generic) else SCALAR
        field.dtype, field.owner, field.rank = array.descr, array, array.ndim
        field.data, field.nbytes = <uint8_t *>cnp.PyArray_DATA(array), cnp.PyArray_NBYTES(array)
        for axis in range(field.rank):
            field.dims[axis] = array.shape[axis]
        return field

    field.kind, field.dtype = BYTES if kind is bytes else STR if kind is str else OBJECT, None
    cdef Buffer out
    if kind is bytes or (saving and kind is str):
        field.hold(value if kind is bytes else utf8(value))
    elif saving:
        out = Buffer.__new__(Buffer)
        field.has_times = put_object(out, value, limit_of(limits.DEPTH))
        field.hold(out.to_bytes())
    else:
        field.data, field.nbytes = NULL, 0
    field.rank, field.dims[0] = 1, field.nbytes
    return field


cdef value_at(Kind kind, dtype, const uint8_t *data, const int64_t *dims, int rank,
              uint64_t nbytes):
    """The value whose stored bytes are in memory. Raises ValueError if they make none."""
    cdef int64_t whole
    if kind == BYTES:
        return PyBytes_FromStringAndSize(<const char *>data, nbytes)
    if kind == STR:
        return PyUnicode_DecodeUTF8(<char *>data, nbytes, "surrogatepass")
    if kind == OBJECT:
        return object_at(data, nbytes)
    if kind == NUMBER and dtype is INT64:
        memcpy(&whole, data, 8)
        return whole
    cdef double[4] aligned
    if kind == NUMBER and dtype is FLOAT64:
        memcpy(aligned, data, 8)
        return aligned[0]
    if kind == SCALAR and is_number(dtype) and nbytes <= sizeof(aligned):
        return PyArray_Scalar(memcpy(aligned, data, nbytes), dtype, NULL)
    if dtype is None:
        return [] if kind == LIST else ()
    cdef cnp.ndarray array = new_array(dtype, rank, dims)
    cdef size_t values_nbytes = cnp.PyArray_NBYTES(array), k
    memcpy(cnp.PyArray_DATA(array), data, values_nbytes)
    if kind == ARRAY:
        return array
    if kind == SCALAR:
        return scalar_of(array)
    items = array.tolist()
    if kind == MIXED_LIST or kind == MIXED_TUPLE:
        try:
            for k in range(nbytes - values_nbytes):
                items[k] = _NUMBER_TYPES[data[values_nbytes + k]](items[k])
        except (IndexError, OverflowError):
            raise ValueError("a list's numbers do not fit their types") from None
    return tuple(items) if kind == TUPLE or kind == MIXED_TUPLE else items


cdef scalar_of(array):
    try:
        return array[()]
    except SystemError:  # NumPy's word for a code point that does not exist
        raise ValueError("a string holds an impossible character") from None


cdef prefixed(error, str where):
    """A plain TypeError or ValueError, whose message starts with `where`."""
    return (TypeError if isinstance(error, TypeError) else ValueError)(f"{where}: {error}")


# Records as their fields' values and a layout.

# In front of `layout_of`, which costs more than decoding a record whose layout is not the last one.
cdef dict _seen_layouts = {}


cdef class Splitter:
    """Takes records apart. It remembers the last layout, which is nearly always the next."""

    cdef list split(self, record, key=None, properties=None):
        cdef list fields = []
        cdef str form
        if type(record) is dict:
            form = "dict"
            for name, value in (<dict>record).items():
                self.add(fields, name, value, True)
        elif isinstance(record, (list, tuple)):
            form = "list" if isinstance(record, list) else "tuple"
            for value in record:
                self.add(fields, len(fields), value, False)
        elif type(record) is Single:
            form = "single"
            self.add(fields, 0, record.value, False)
        elif not cnp.PyArray_Check(record) and isinstance(record, Mapping):
            return self.split(dict(record), key, properties)
        else:
            form = "single"
            self.add(fields, 0, record, False)
        if key is not None:
            self.add(fields, Hidden.KEY, key, False)
        if properties is not None:
            self.add(fields, Hidden.PROPERTIES, properties, False)
        if not self.fits(form, fields):
            self.core = self.find_layout(form, fields)
        return fields

    cdef int add(self, list fields, name, value, bint named) except -1:
        if named and self.saving and type(name) is not str:
            if not isinstance(name, str):
                raise TypeError(f"field {name!r}: a field's name must be a string")
            name = "".join([name, ""])  # the plain str inside a subclass
        try:
            fields.append(field_value_of(name, value, self.saving))
        except (TypeError, ValueError) as error:
            raise prefixed(error, field_label(name)) from None
        return 0

    cdef bint fits(self, str form, list fields) except -1:
        cdef CoreLayout core = self.core
        cdef FieldValue field
        cdef Py_ssize_t f
        if core is None or core.form != form or core.c.n_fields != len(fields):
            return False
        for f in range(len(fields)):
            field, dtype = <FieldValue>fields[f], core.dtypes[f]
            if core.kinds[f] != field.kind or core.c.fields[f].rank != <uint32_t>field.rank:
                return False
            if dtype is not field.dtype and (
                    dtype is None or field.dtype is None or dtype != field.dtype):
                return False
            if core.names[f] is not field.name and core.names[f] != field.name:
                return False
        return True

    cdef CoreLayout find_layout(self, str form, list fields):
        cdef FieldValue field
        if <uint64_t>len(fields) > limit_of(limits.FIELDS):
            raise ValueError(limits.FIELDS.refusal(f"a record of {len(fields):,} fields"))
        cdef list traits = [form, self.saving]
        for field in fields:
            traits.append(field.name)
            traits.append(128 * <int>field.kind + 2 * field.rank + (field.dtype is None))
            traits.append(field.dtype)
        key = tuple(traits)
        core = _seen_layouts.get(key)
        if core is None:
            layout = layout_for(form, fields, self.saving)
            core = remember(_seen_layouts, key, core_layout_of(layout))
        return core


cdef layout_for(str form, list fields, bint saving):
    cdef FieldValue field
    for field in fields:
        if saving and field.dtype is not None:
            try:
                dtype_text(field.dtype)
            except TypeError as error:
                raise prefixed(error, field_label(field.name)) from None
    return layout_of(
        form, [(field.name, KINDS[field.kind], field.dtype, field.rank) for field in fields])


# Nested values as bytes: a tag, then what docs/format.md lists for it. No code is ever named.

cdef bytes utf8(text):
    return str.encode(text, "utf-8", "surrogatepass")


cdef inline int put_tag(Buffer out, char tag) except -1:
    return out.add(&tag, 1)


cdef int put_sized(Buffer out, char tag, bytes data) except -1:
    put_tag(out, tag)
    out.add_varint(len(data))
    return out.add(bytes_at(data), len(data))


cdef int put_object(Buffer out, value, int64_t depth_left) except -1:
    """Returns whether it holds a date, a time or a decimal."""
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
        return put_time(out, value)
    put_sized(out, b"g" if isinstance(value, np.generic) else b"a", dtype_text(array.dtype))
    out.add_varint(array.ndim)
    for axis in range(array.ndim):
        out.add_varint(array.shape[axis])
    return out.add(cnp.PyArray_DATA(array), cnp.PyArray_NBYTES(array))


cdef int put_time(Buffer out, value) except -1:
    tagged = imported("fastio._base.times").to_text(value)
    if tagged is None:
        raise TypeError(f"a value of type {type(value).__qualname__} can't be saved")
    put_sized(out, tagged[0][0], tagged[1])
    return True


cdef int put_container(Buffer out, value, int64_t depth_left) except -1:
    if depth_left == 0:
        raise ValueError(limits.DEPTH.refusal("the nesting"))
    cdef bint sequence = type(value) is list or type(value) is tuple, has_times = False
    cdef tuple items = tuple(value if sequence else value.items())
    put_tag(out, b"l" if type(value) is list else b"t" if sequence else b"d")
    out.add_varint(len(items))
    Py_EnterRecursiveCall(" while saving a nested value")
    try:
        for item in items:
            if sequence:
                has_times |= put_object(out, item, depth_left - 1)
            else:
                if isinstance(item[0], Mapping) or is_tensor(item[0]):  # read back unhashable
                    raise TypeError(f"a key of type {type(item[0]).__qualname__} can't be saved")
                has_times |= put_object(out, item[0], depth_left - 1)
                has_times |= put_object(out, item[1], depth_left - 1)
    finally:
        Py_LeaveRecursiveCall()
    return has_times


def holds_times(value: Any) -> bool:
    """Whether a value that can be saved holds a date, a time or a decimal."""
    return put_object(Buffer.__new__(Buffer), value, limit_of(limits.DEPTH)) != 0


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
                and cnp.PyArray_NDIM(value) <= FIO_MAX_RANK
                and is_canonical((<cnp.ndarray>value).descr))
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
    cdef cnp.dtype dtype = text_dtype(take_sized(unread))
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
    if tag == b"D" or tag == b"H" or tag == b"M" or tag == b"P" or tag == b"E":
        return imported("fastio._base.times").from_text(bytes([tag]), take_sized(unread))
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
