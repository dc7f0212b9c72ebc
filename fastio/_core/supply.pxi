# Answering FIO_NEEDS_BYTES. How they are had is up to the files' `origin`.

cdef object serve(fio_supply *supply, supplier):
    """Returns the supplier, which holds what was given, and is for the same read's next round."""
    cdef fio_range *item
    cdef File file
    lacking = []
    for k in range(supply.missing.count):
        item = &supply.missing.items[k]
        lacking.append((<File>item.file.owner, item.offset, item.nbytes))
    if not lacking:  # There was no memory to list them in.
        raise MemoryError()
    if supplier is None:
        supplier = lacking[0][0].origin.supplier()
    for file, offset, data in supplier(lacking):
        if fio_ranges_add(&supply.given, fio_range(&file.c, offset, len(data), bytes_at(data))):
            raise MemoryError()
    return supplier


@cython.final
cdef class Supply:
    """For a read that is no request: `begin`, make the call, and repeat while `was_short`."""

    cdef fio_supply c
    cdef object supplier

    def __dealloc__(self):
        fio_supply_free(&self.c)

    cdef inline void begin(self) noexcept nogil:
        fio_use_supply(&self.c)

    cdef void forget_given(self) noexcept:
        self.c.given.count, self.supplier = 0, None

    cdef bint was_short(self, fio_status status) except -1:
        fio_use_supply(NULL)
        if status == FIO_NEEDS_BYTES:
            self.supplier = serve(&self.c, self.supplier)
        return status == FIO_NEEDS_BYTES
