# Python values as typed bytes, and back. The saver and the batches of decoded records share this.

cdef enum Kind:  # in the order of KINDS
    ARRAY, SCALAR, NUMBER, LIST, TUPLE, MIXED_LIST, MIXED_TUPLE, BYTES, STR, OBJECT

# A mixed list's type bytes count into this, so the order is part of the file format.
cdef tuple _NUMBER_TYPES = (
    bool, int, float, np.bool_, np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16,
    np.uint32, np.uint64, np.float16, np.float32, np.float64, np.longlong, np.ulonglong,
)
cdef dict _TYPE_BYTES = {kind: code for code, kind in enumerate(_NUMBER_TYPES)}


@cython.final
@cython.no_gc_clear
cdef class Packing:
    """The core's view of a Layout."""

    cdef fio_layout c
    cdef Kind *kinds
    cdef object layout
    cdef str form
    cdef tuple names, dtypes
    cdef list owners
    cdef object last_selection, last_slots

    cdef dict slots(self, selection):
        if selection is not self.last_selection:
            slots = self.layout.slots(selection)
            self.last_selection, self.last_slots = selection, slots
            return slots
        return self.last_slots


cdef Packing packing_of(layout):
    if layout.packing is not None:
        return layout.packing
    cdef Packing packing = Packing.__new__(Packing)
    cdef size_t count = len(layout.fields)
    packing.layout, packing.form, packing.owners = layout, layout.form, []
    packing.names = tuple([field.name for field in layout.fields])
    packing.dtypes = tuple([field.dtype for field in layout.fields])
    packing.kinds = <Kind *>zeroed(packing.owners, count * sizeof(Kind))
    cdef fio_field *fields = <fio_field *>zeroed(packing.owners, count * sizeof(fio_field))
    packing.c = fio_layout(fields, count, 0, <void *>packing)
    cdef Kind kind
    for slot, (name, kind_name, dtype, rank) in enumerate(layout.fields):
        kind = packing.kinds[slot] = KINDS.index(kind_name)
        if kind <= NUMBER or kind == MIXED_LIST or kind == MIXED_TUPLE or dtype is not None:
            if not isinstance(dtype, np.dtype) or not is_plain(dtype):
                raise FormatError(f"field {name!r} has the dtype {dtype}, which is not plain data")
            fields[slot].item_nbytes = dtype.itemsize + (MIXED_LIST <= kind <= MIXED_TUPLE)
        else:
            fields[slot].item_nbytes = kind >= BYTES
        if not (0 <= rank <= FIO_MAX_RANK if kind == ARRAY else rank == (kind >= LIST)):
            raise FormatError(f"field {name!r} has {rank} dimensions; the limit is {FIO_MAX_RANK}")
        fields[slot].rank = rank
        packing.c.n_dims += rank
    layout.packing = packing
    return packing


cdef inline Packing packing_at(const fio_row *row):
    return <Packing>row.layout.owner


@cython.final
@cython.no_gc
@cython.freelist(32)
cdef class Part:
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


cdef bint read_integer(Part part, value) except -1:
    cdef int overflow = 0
    cdef int64_t whole = PyLong_AsLongLongAndOverflow(value, &overflow)
    if overflow:
        if overflow < 0 or value >> 64:
            return False
        whole = <int64_t><uint64_t>value
    part.set_number(UINT64 if overflow else INT64, &whole, 8)
    return True


cdef bint read_uniform_list(Part part, tuple items) except -1:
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
        part.dtype = FLOAT64 if kind is float else BOOL if kind is bool else COMPLEX128
        part.hold(np.array(items, part.dtype).tobytes())
        return True
    part.hold(PyBytes_FromStringAndSize(NULL, 8 * count))
    cdef uint8_t *out = <uint8_t *>part.data
    for k in range(count):
        whole = PyLong_AsLongLongAndOverflow(items[k], &overflow)
        if overflow:
            return False
        wide |= whole != <int32_t>whole
        memcpy(out + 8 * k, &whole, 8)
    if not wide:  # Token ids, most often: half the bytes to store and to read.
        for k in range(1, count):
            memcpy(out + 4 * k, out + 8 * k, 4)
        part.nbytes = 4 * count
    part.dtype = INT64 if wide else INT32
    return True


cdef bint read_mixed_list(Part part, tuple items) except -1:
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
    part.dtype = dtype
    part.hold(values.tobytes() + bytes([_TYPE_BYTES[type(item)] for item in items]))
    return True


cdef bint read_list(Part part, value) except -1:
    cdef bint is_list = isinstance(value, list)
    if value and type(value[0]) not in _TYPE_BYTES and type(value[0]) is not complex:
        return False
    cdef tuple items = tuple(value)
    part.kind = LIST if is_list else TUPLE
    if not items:
        part.hold(b"")
    elif not read_uniform_list(part, items):
        part.kind = MIXED_LIST if is_list else MIXED_TUPLE
        if not read_mixed_list(part, items):
            return False
    part.rank, part.dims[0] = 1, len(items)
    return True


cdef Part part_of(name, value, bint saving):
    """Sorts a value into its kind. Only when `saving` are strings and nested values encoded."""
    cdef Part part = Part.__new__(Part)
    cdef cnp.ndarray array = None
    cdef double[2] real
    cdef uint8_t flag
    cdef int axis
    part.name, part.value = name, value
    kind = type(value)
    if not saving and not cnp.PyArray_CheckExact(value) and not isinstance(value, np.generic):
        # A batch need not give the type back, so an IntEnum or a torch.Size counts as its base.
        for base in (bool, int, float, list, tuple):
            if kind is base or isinstance(value, base):
                kind = base
                break

    if kind is int:
        if read_integer(part, value):
            return part
    elif kind is float or kind is complex:
        real[0], real[1] = value.real, value.imag
        part.set_number(FLOAT64 if kind is float else COMPLEX128, real, 8 if kind is float else 16)
        return part
    elif kind is bool:
        flag = value
        part.set_number(BOOL, &flag, 1)
        return part
    elif kind is list or kind is tuple:
        if read_list(part, value):
            return part
    elif kind is Span and not saving:
        part.kind, part.dtype, part.nbytes = ARRAY, value.dtype, min(value.nbytes, INT64_MAX)
        part.rank = len(value.shape)
        for axis in range(part.rank):
            part.dims[axis] = value.shape[axis]
        return part
    elif not isinstance(value, (str, bytes, dict)):
        array = as_array(value)

    if array is not None and (array.descr.type_num < cnp.NPY_OBJECT or is_plain(array.descr)):
        part.kind = ARRAY if value is array or not isinstance(value, np.generic) else SCALAR
        part.dtype, part.owner, part.rank = array.descr, array, array.ndim
        part.data, part.nbytes = <uint8_t *>cnp.PyArray_DATA(array), cnp.PyArray_NBYTES(array)
        for axis in range(part.rank):
            part.dims[axis] = array.shape[axis]
        return part

    part.kind, part.dtype = BYTES if kind is bytes else STR if kind is str else OBJECT, None
    if kind is bytes or saving:
        part.hold(value if kind is bytes else utf8(value) if kind is str else encode_object(value))
    else:
        part.data, part.nbytes = NULL, 0
    part.rank, part.dims[0] = 1, part.nbytes
    return part


@cython.final
cdef class Splitter:
    """Takes records apart. It remembers the last layout, which is nearly always the next."""

    cdef Packing packing
    cdef bint saving

    cdef list split(self, record, key=None, properties=None):
        cdef list parts = []
        cdef str form
        if type(record) is dict:
            form = "dict"
            for name, value in (<dict>record).items():
                self.add(parts, name, value, True)
        elif isinstance(record, (list, tuple)):
            form = "list" if isinstance(record, list) else "tuple"
            for value in record:
                self.add(parts, len(parts), value, False)
        elif type(record) is Single:
            form = "single"
            self.add(parts, 0, record.value, False)
        elif not cnp.PyArray_Check(record) and isinstance(record, Mapping):
            return self.split(dict(record), key, properties)
        else:
            form = "single"
            self.add(parts, 0, record, False)
        if key is not None:
            self.add(parts, Hidden.KEY, key, False)
        if properties is not None:
            self.add(parts, Hidden.PROPERTIES, properties, False)
        if not self.fits(form, parts):
            self.packing = packing_of(self.layout(form, parts))
        return parts

    cdef int add(self, list parts, name, value, bint named) except -1:
        if named and self.saving and type(name) is not str:
            if not isinstance(name, str):
                raise TypeError(f"field {name!r}: a field's name must be a string")
            name = "".join([name, ""])  # the plain str inside a subclass
        try:
            parts.append(part_of(name, value, self.saving))
        except TypeError as error:
            raise TypeError(f"{field_label(name)}: {error}") from None
        except ValueError as error:
            raise ValueError(f"{field_label(name)}: {error}") from None
        return 0

    cdef bint fits(self, str form, list parts) except -1:
        cdef Packing packing = self.packing
        cdef Part part
        cdef Py_ssize_t slot
        if packing is None or packing.form != form or packing.c.n_fields != len(parts):
            return False
        for slot in range(len(parts)):
            part, dtype = <Part>parts[slot], packing.dtypes[slot]
            if packing.kinds[slot] != part.kind or packing.c.fields[slot].rank != <uint32_t>part.rank:
                return False
            if dtype is not part.dtype and (dtype is None or part.dtype is None or dtype != part.dtype):
                return False
            if packing.names[slot] is not part.name and packing.names[slot] != part.name:
                return False
        return True

    cdef layout(self, str form, list parts):
        cdef Part part
        if len(parts) > _limits.FIELDS.get():
            raise ValueError(_limits.FIELDS.refusal(f"a record of {len(parts):,} fields"))
        for part in parts:
            if self.saving and part.dtype is not None:
                try:
                    _dtype_text(part.dtype)
                except TypeError as error:
                    raise TypeError(f"{field_label(part.name)}: {error}") from None
        return layout_of(form, [(part.name, KINDS[part.kind], part.dtype, part.rank) for part in parts])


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
