# Python values as typed bytes, and back. The saver and the batches of decoded records share this.

# A mixed list's type bytes count into this, so the order is field of the file format.
cdef tuple _NUMBER_TYPES = (
    bool, int, float, np.bool_, np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16,
    np.uint32, np.uint64, np.float16, np.float32, np.float64, np.longlong, np.ulonglong,
)
cdef dict _TYPE_BYTES = {kind: code for code, kind in enumerate(_NUMBER_TYPES)}


@cython.final
@cython.no_gc
@cython.freelist(32)
cdef class FieldValue:
    """One field of a record in memory."""

    cdef object name, value, dtype, owner
    cdef Kind kind
    cdef int rank
    cdef int64_t[FIO_MAX_RANK] dims
    cdef const uint8_t *data  # in `owner` or `small`; NULL for a Span and what is not yet encoded
    cdef uint64_t nbytes
    cdef uint8_t[16] small

    cdef void hold(self, bytes data) noexcept:
        self.owner, self.data, self.nbytes = data, bytes_at(data), len(data)

    cdef void set_number(self, dtype, const void *data, size_t nbytes) noexcept:
        self.kind, self.dtype, self.data, self.nbytes = NUMBER, dtype, self.small, nbytes
        memcpy(self.small, data, nbytes)


cdef bint is_tensor(value) except -1:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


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


cdef scalar_of(array):
    try:
        return array[()]
    except SystemError:  # NumPy's word for a code point that does not exist
        raise ValueError("a string holds an impossible character") from None
