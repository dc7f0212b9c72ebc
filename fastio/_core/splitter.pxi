# Records as their fields' values and a layout.

# In front of `layout_of`, which costs more than decoding a record whose layout is not the last one.
cdef dict _seen_layouts = {}


@cython.final
cdef class Splitter:
    """Takes records apart. It remembers the last layout, which is nearly always the next."""

    cdef CoreLayout core
    cdef bint saving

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
        if <uint64_t>len(fields) > limit_of(limits.FIELDS, b"FASTIO_MAX_FIELDS"):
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
                    _dtype_text(field.dtype)
                except TypeError as error:
                    raise TypeError(f"{field_label(field.name)}: {error}") from None
        return layout_of(form, [(field.name, KINDS[field.kind], field.dtype, field.rank) for field in fields])
