# Rows that the core makes of runs.

cdef dict _ROLES = {"values": FIO_JOIN_VALUES, "positions": FIO_JOIN_POSITIONS,
                    "labels": FIO_JOIN_LABELS, "targets": FIO_JOIN_TARGETS, "next": FIO_JOIN_NEXT}


@cython.final
@cython.no_gc_clear
cdef class Joining:
    cdef fio_join c  # all but what differs from batch to batch
    cdef list owners

    def __cinit__(self, layout, tuple selection, int64_t length, fields, masks):
        cdef CoreLayout core = core_layout_of(layout)
        cdef Projection projection = core.project(selection)
        self.owners = [core, projection, fields, masks]
        cdef fio_joined_field *built = <fio_joined_field *>zeroed(
            self.owners, core.c.n_fields * sizeof(fio_joined_field))
        for f in range(core.c.n_fields):
            role, built[f].output, fill, widening = fields[f]
            built[f].role, built[f].fill = _ROLES[role], bytes_at(fill)
            built[f].widening = widening._asdict()
        cdef fio_join_mask *masking = <fio_join_mask *>zeroed(
            self.owners, len(masks) * sizeof(fio_join_mask))
        for k, (output, item) in enumerate(masks):
            masking[k] = fio_join_mask(output, bytes_at(item))
        self.c.length, self.c.layout, self.c.projection = length, &core.c, &projection.c
        self.c.fields, self.c.masks, self.c.n_masks = built, masking, len(masks)

    def join(self, Request request not None, Runs runs not None, Request records not None,
             cnp.ndarray numbers not None, cnp.ndarray rows=None):
        if records.c.n_rows != <size_t>runs.count or runs.firsts.used != 8 * (<size_t>len(numbers) + 1):
            raise ValueError("the runs are not those of these rows")
        cdef fio_join *join = <fio_join *>request.allocate(sizeof(fio_join))
        join[0] = self.c
        join.rows, join.n_rows = request.places(rows, len(numbers)), len(numbers)
        join.runs, join.firsts = &records.c, <const int64_t *>runs.firsts.data
        records.c.slices = <const fio_slice *>runs.slices.data
        records.owners.append(runs)
        request.owners.append((self, rows))
        request.note_origin(rows, None, numbers)
        if request.runs is None:
            request.runs = []
        request.runs.append(records)
        join.next, request.c.joins = request.c.joins, join
