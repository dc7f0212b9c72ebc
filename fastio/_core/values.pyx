"""Python values as typed bytes, and back. The saver and the batches of decoded records share it."""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.string cimport memcpy
from fastio_h cimport *
from fastio._core.files cimport Span, is_plain
from fastio._core.layouts cimport (
    ARRAY, BYTES, LIST, MIXED_LIST, MIXED_TUPLE, NUMBER, OBJECT, SCALAR, STR, TUPLE, CoreLayout,
    Kind, core_layout_of,
)
from fastio._core.libfastio cimport (
    BOOL, COMPLEX128, FLOAT64, INT32, INT64, UINT64, bytes_at, is_number, limit_of, new_array,
)
from fastio._core.objects cimport as_array, encode_object, object_at, scalar_of, utf8

from collections.abc import Mapping

import numpy as np

from fastio._base import limits
from fastio._base.layouts import KINDS, Hidden, layout_of
from fastio._base.records import Single
from fastio._core.messages import field_label
from fastio._core.objects import dtype_text

cdef extern from "numpy/arrayobject.h":
    object PyArray_Scalar(void *data, cnp.dtype dtype, void *parent)

# A mixed list's type bytes count into this, so the order is part of the file format.
cdef tuple _NUMBER_TYPES = (
    bool, int, float, np.bool_, np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16,
    np.uint32, np.uint64, np.float16, np.float32, np.float64, np.longlong, np.ulonglong,
)
cdef dict _TYPE_BYTES = {kind: code for code, kind in enumerate(_NUMBER_TYPES)}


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
    if not (saving or kind is int or kind is list or kind is str or cnp.PyArray_CheckExact(value)
            or isinstance(value, np.generic)):
        # A batch need not give the type back, so an IntEnum or a torch.Size counts as its base.
        for base in (bool, int, float, list, tuple):
            if kind is base or isinstance(value, base):
                kind = base
                break

    if kind is int:
        if read_integer(field, value):
            return field
    elif kind is float or kind is complex:
        real[0], real[1] = value.real, value.imag
        field.set_number(FLOAT64 if kind is float else COMPLEX128, real, 8 if kind is float else 16)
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
    elif not isinstance(value, (str, bytes, dict)):
        array = as_array(value)

    if array is not None and (array.descr.type_num < cnp.NPY_OBJECT or is_plain(array.descr)):
        field.kind = ARRAY if value is array or not isinstance(value, np.generic) else SCALAR
        field.dtype, field.owner, field.rank = array.descr, array, array.ndim
        field.data, field.nbytes = <uint8_t *>cnp.PyArray_DATA(array), cnp.PyArray_NBYTES(array)
        for axis in range(field.rank):
            field.dims[axis] = array.shape[axis]
        return field

    field.kind, field.dtype = BYTES if kind is bytes else STR if kind is str else OBJECT, None
    if kind is bytes or saving:
        field.hold(value if kind is bytes else utf8(value) if kind is str else encode_object(value))
    else:
        field.data, field.nbytes = NULL, 0
    field.rank, field.dims[0] = 1, field.nbytes
    return field


cdef value_at(Kind kind, dtype, const uint8_t *data, const int64_t *dims, int rank, uint64_t nbytes):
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
        except TypeError as error:
            raise TypeError(f"{field_label(name)}: {error}") from None
        except ValueError as error:
            raise ValueError(f"{field_label(name)}: {error}") from None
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
            if dtype is not field.dtype and (dtype is None or field.dtype is None or dtype != field.dtype):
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
            if len(_seen_layouts) >= 4096:
                _seen_layouts.clear()
            core = _seen_layouts[key] = core_layout_of(self.layout(form, fields))
        return core

    cdef layout(self, str form, list fields):
        cdef FieldValue field
        for field in fields:
            if self.saving and field.dtype is not None:
                try:
                    dtype_text(field.dtype)
                except TypeError as error:
                    raise TypeError(f"{field_label(field.name)}: {error}") from None
        return layout_of(form, [(field.name, KINDS[field.kind], field.dtype, field.rank) for field in fields])
