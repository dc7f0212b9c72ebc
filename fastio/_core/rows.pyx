# distutils: extra_compile_args = -O2
"""The rows of a request: where each record is, and reading it as values."""

cimport cython
cimport numpy as cnp
from fastio._core.libfastio cimport *
from fastio._core.files cimport File, Span, serve
from fastio._core.indices cimport checked
from fastio._core.layouts cimport ARRAY, BYTES, STR, CoreLayout, Projection, layout_at
from fastio._core.segments cimport Segment, segment_at
from fastio._core.values cimport FieldValue, Integers, Splitter, prefixed, value_at

import numpy as np

from fastio._base import limits
from fastio._base.failures import bad_record, corrupt, place, reworded
from fastio._base.field_paths import member_of, missing_field
from fastio._core.messages import field_label, file_error, undecodable
from fastio.errors import CorruptDataError, FastioError, FormatError

STORED = object()


@cython.no_gc_clear
@cython.freelist(4)
cdef class Rows:
    """All of a `Request` but the batch. Nothing is read until something is asked for."""

    def __cinit__(self, size_t size, *_: Any):
        if fio_request_init(&self.c, size) != FIO_OK:
            raise MemoryError()
        self.owners = []

    def __dealloc__(self):
        fio_request_free(&self.c)

    cdef const int64_t *places(self, cnp.ndarray rows, size_t count) except? NULL:
        if rows is None and count != self.c.n_rows:
            raise ValueError(f"expected {self.c.n_rows} records, not {count}")
        if rows is None:
            return NULL
        return checked(rows, count, self.c.n_rows)

    def put(self, records: Sequence[Any], cnp.ndarray rows=None, path: str | None = None,
            numbers: NDArray[np.int64] | None = None, reader: Any = None) -> None:
        """Row `rows[k]` (or k) is `records[k]`, which errors call record `numbers[k]` of `path`.

        Without a path, `reader.locate` finds the file of a value that won't decode.
        """
        cdef const int64_t *places = self.places(rows, len(records))
        cdef Splitter splitter = Splitter.__new__(Splitter)
        cdef size_t k, at
        self.note_origin(rows, path, numbers, None, reader)
        for k in range(<size_t>len(records)):
            at = k if places == NULL else places[k]
            fields = fields_of(records[k], splitter, self, at)
            self.put_row(at, splitter.core, splitter.core.project(()), fields)

    cdef int add_fields(self, size_t at, dict made, tuple sources, Splitter splitter) except -1:
        """Gives a located row more fields, which were made from its fields `sources`.

        Those that it has keep their numbers and their spans, so they are still read only once.
        """
        cdef fio_row *row = &self.c.rows[at]
        fields = fields_of(made, splitter, self, at)
        core, projection = (<Projection>row.projection.owner).extended(
            layout_at(row), splitter.core, sources)
        return self.put_row(at, core, projection, fields)

    cdef int put_row(self, size_t at, CoreLayout core, Projection projection,
                     list fields) except -1:
        """`fields` are the last of the layout's. The row has any others already."""
        cdef fio_row *row = &self.c.rows[at]
        cdef fio_span *span = <fio_span *>self.allocate(core.c.n_fields * sizeof(fio_span))
        cdef Py_ssize_t n_kept = core.c.n_fields - len(fields)
        cdef FieldValue field
        cdef Span unread
        cdef list values = [field.value for field in fields]
        self.owners.append((core, projection, fields))
        if self.values is None:
            self.values = [None] * <Py_ssize_t>self.c.n_rows
        if n_kept:
            memcpy(span, row.spans, n_kept * sizeof(fio_span))
            values = (self.values[at] or [STORED] * n_kept) + values
        self.values[at], row.spans = values, span
        span += n_kept
        for field in fields:
            span[0] = fio_span(field.data, NULL, 0, field.nbytes, &field.dims[0], NULL, 0, 0, 0, 0)
            if type(field.value) is Span:
                unread = field.value
                if not 0 <= unread.offset <= unread.file.c.size - unread.nbytes:
                    unread.file.check_range(unread.offset, unread.nbytes, self.origin(at)[1])
                try:
                    unread.file.check()
                except CorruptDataError as error:
                    raise corrupt(error.path, error.cause, self.origin(at)[1]) from None
                span.file, span.offset = &unread.file.c, unread.offset
                if span.file.map != NULL:
                    span.data = span.file.map + span.offset
            span += 1
        row.layout, row.projection = &core.c, &projection.c
        return 0

    cdef void *allocate(self, size_t nbytes) except NULL:
        cdef void *memory = fio_request_allocate(&self.c, nbytes)
        if memory == NULL:
            raise MemoryError()
        return memory

    cdef int note_origin(self, rows, path, numbers, merged=None, reader=None) except -1:
        if self.origins is None:
            self.origins = []
        self.origins.append((rows, path, numbers, merged, reader))
        return 0

    cdef tuple noted(self, size_t at):
        """A row of no catalog: its place among those that were noted with it, and that note."""
        for note in self.origins or ():
            for k in [at] if note[0] is None else np.flatnonzero(note[0] == at):
                return k, note
        return at, (None,) * 5

    cdef tuple holder(self, size_t at, uint32_t f):
        """The request, row and field that a field was merged or made from, or else its own."""
        cdef fio_row *row = &self.c.rows[at]
        if row.projection != NULL:
            f = (<Projection>row.projection.owner).sources.get(f, f)
        if row.segment == NULL:
            k, (_, _, _, merged, _) = self.noted(at)
            if merged is not None:
                member, field = merged[1][k][2][f]
                return (<Rows>merged[0][member]).holder(k, field)
        return self, at, f

    cdef tuple origin(self, size_t at):
        cdef fio_row *row = &self.c.rows[at]
        if row.segment != NULL:
            return segment_at(row).path_of(row.number), row.number
        k, (_, path, numbers, merged, _) = self.noted(at)
        if merged is not None and numbers is None:  # It is its first member's record, changed.
            return (<Rows>merged[0][0]).origin(k)
        return path, at if numbers is None else int(numbers[k])

    cdef tuple stored_place(self, size_t at, uint32_t f):
        """The file and the record that a field came from, through whatever views."""
        cdef Rows holder
        holder, at, f = self.holder(at, f)
        path, number = holder.origin(at)
        values = None if holder.values is None else holder.values[at]
        if values is not None and type(values[f]) is Span:
            return values[f].file.name, number
        reader = holder.noted(at)[1][4] if path is None else None
        places = [] if reader is None else reader.locate(number)
        return places[0][:2] if places else (path, number)

    cdef str where(self, size_t at):
        return place(*self.origin(at))

    cdef fio_status step(self, step_t function, bint quick=False) except? FIO_NO_MEMORY:
        cdef fio_status status
        if quick:
            status = function(&self.c)
        else:
            with nogil:
                status = function(&self.c)
        while status == FIO_NEEDS_BYTES:
            self.supplier = serve(&self.c.supply, self.supplier)
            with nogil:
                status = function(&self.c)
        if status >= FIO_OS_ERROR:
            raise self.error()
        if status == FIO_NEEDS_RUNS:
            for runs in self.runs:
                (<Rows>runs).finish(None)
        elif status == FIO_NEEDS_LAYOUT:
            self.resolve_layouts()
        elif status == FIO_NEEDS_MEMBERS:
            self.follow_paths()
        else:
            return status
        return self.step(function, quick)

    cdef bint is_one_mapped_row(self) noexcept:
        return (self.c.n_rows == 1 and self.c.rows.segment != NULL
                and self.c.rows.segment.file.map != NULL)

    cdef finish(self, allocate):
        """Runs a `Request` to its end, which a join needs of its runs."""
        raise NotImplementedError

    cdef int see_through(self, alternatives) except -1:
        """Gives the rows other projections, before they are located and with no help after."""
        cdef fio_row *row
        cdef dict shards = {}
        self.chosen_by = alternatives
        for at in range(self.c.n_rows):
            row = &self.c.rows[at]
            if row.projection != NULL:
                row.projection = seen_through(self, row.projection)
            if row.shard != NULL:
                if <size_t>row.shard not in shards:
                    shards[<size_t>row.shard] = <size_t>shard_seen_through(self, row.shard)
                row.shard = <fio_shard *><size_t>shards[<size_t>row.shard]
        return 0

    cdef int resolve_layouts(self) except -1:
        cdef fio_row *row
        cdef CoreLayout core
        cdef Projection projection
        for at in range(self.c.n_rows):
            row = &self.c.rows[at]
            if row.layout != NULL:
                continue
            if row.segment == NULL:
                raise RuntimeError(f"row {at} of a request was never filled in")
            core = segment_at(row).layout_for(row, self.owners)
            projection = core.project(() if row.shard.owner == NULL else <tuple>row.shard.owner)
            if self.chosen_by is not None:
                projection = projection.through(self.chosen_by)
            self.owners.append((core, projection))
            if row.header == NULL:
                row.layout, row.projection = &core.c, &projection.c
            elif fio_request_resolve(&self.c, at, &core.c, &projection.c) != FIO_OK:
                raise self.error()
        return 0

    cdef int follow_paths(self) except -1:
        """Answers FIO_NEEDS_MEMBERS. A field is read once, however many paths lead into it."""
        cdef Projection projection
        cdef Splitter splitter = Splitter.__new__(Splitter)
        projections = [<object>self.c.rows[at].projection.owner for at in range(self.c.n_rows)]
        wanted = [tuple({place[0] for places in projection.paths.values() for place in places})
                  for projection in projections]
        self.owners.append(read_values(self, wanted))  # Their spans may point into them.
        values = iter(self.owners[-1])
        for at, projection in enumerate(projections):
            tops, made, sources = dict(zip(wanted[at], values)), {}, []
            for name, places in projection.paths.items():
                try:
                    f, made[name] = first_found(tops, places)
                except ValueError as error:
                    raise reworded(error, ValueError(f"{self.where(at)}: {error}")) from None
                sources.append(f)
            if made:
                self.add_fields(at, made, tuple(sources), splitter)
        return 0

    cdef error(self):
        """The exception for a read that failed."""
        cdef fio_problem *problem = &self.c.problem
        if problem.status == FIO_NO_MEMORY:
            return MemoryError()
        cdef Rows holder = self
        cdef size_t at = problem.row
        cdef uint32_t f = problem.field
        cdef fio_row *row = &self.c.rows[at]
        cdef bint has_field = row.layout != NULL and f < row.layout.n_fields
        if has_field:
            holder, at, f = self.holder(at, f)
            row = &holder.c.rows[at]
        if holder is not self:  # which may know more of it
            holder.c.problem = fio_problem(problem.status, problem.error, at, problem.output, f)
            return holder.error()
        path, number = holder.origin(at)
        file, detail = None if row.segment == NULL else segment_at(row).file, ""
        values = None if holder.values is None else holder.values[at]
        if has_field and values is not None and isinstance(values[f], Span):
            file = values[f].file
        elif has_field and problem.status == FIO_BAD_CHECKSUM:
            detail = f" ({field_label(layout_at(row).names[f])})"
        elif problem.status == FIO_BAD_OFFSETS:
            detail = f" ({field_label(segment_at(row).layouts[0].fields[f].name)})"
        if file is None:
            return file_error(problem.status, problem.error, path, number, detail)
        return (<File>file).error(problem.status, problem.error, number, detail)

    cdef undecodable(self, size_t at, error):
        return undecodable(*self.origin(at), error)

    cdef value(self, size_t at, uint32_t f):
        """A field whose span is in memory, checked and decompressed."""
        cdef fio_row *row = &self.c.rows[at]
        if self.values is not None and self.values[at] is not None:
            value = self.values[at][f]
            if value is not STORED and type(value) is not Span and type(value) is not Integers:
                return value
        cdef CoreLayout core = layout_at(row)
        cdef fio_span *span = &row.spans[f]
        if span.flags & FIO_SPAN_NULL:
            return None
        if span.flags & FIO_SPAN_IRREGULAR:
            return irregular_value(self, at, f)
        if span.flags & FIO_SPAN_ENCODED and core.kinds[f] > BYTES:
            return encoded_value(self, at, f)
        try:
            return value_at(core.kinds[f], core.dtypes[f], span.data, span.dims,
                            row.layout.fields[f].rank, span.nbytes)
        except ValueError as error:
            raise self.undecodable(at, error) from None

    cdef dict field_numbers(self, size_t at):
        cdef Projection projection = <Projection>self.c.rows[at].projection.owner
        if projection.problem is not None:
            raise bad_record(ValueError(f"{self.where(at)}: {projection.problem}"))
        return projection.numbers

    def lengths(self, name: Name, int axis=0) -> NDArray[np.int64]:
        """Each row's dimension, or -1 where only the value itself can tell."""
        cdef cnp.ndarray lengths = new_int64s(self.c.n_rows)
        cdef fio_row *row
        cdef uint32_t f
        cdef int rank
        self.step(fio_request_locate)
        for at in range(self.c.n_rows):
            row, numbers = &self.c.rows[at], self.field_numbers(at)
            if name not in numbers:
                raise ValueError(f"{self.where(at)}: {missing_field(name, numbers)}")
            f = numbers[name]
            rank = row.layout.fields[f].rank
            known = -rank <= axis < rank and layout_at(row).kinds[f] < STR
            int64s(lengths)[at] = row.spans[f].dims[axis + rank * (axis < 0)] if known else -1
        return lengths

    def records(self) -> list[Any]:
        return read_records(self)

    def stream(self, uint64_t nbytes) -> Collection[Any]:
        """The first rows as records: as many as fit in `nbytes`, and at least one. They are read
        at once, and made as they are iterated over, which can be done once."""
        cdef fio_row *row
        cdef uint64_t total = 0
        self.step(locate_alone, self.is_one_mapped_row())
        for at in range(self.c.n_rows):
            row = &self.c.rows[at]
            for k in range(row.projection.n_selected):
                total += min(contents_nbytes(row, row.projection.fields[k]), nbytes)
            if total >= nbytes:
                self.c.n_rows = max(at, <size_t>1)
                break
        return stream_of(self, EARLY_FROM_NBYTES)

    def layouts(self) -> list[Layout]:
        self.step(fio_request_locate)
        return [layout_at(&self.c.rows[at]).layout for at in range(self.c.n_rows)]

    def shapes(self) -> list[dict[Name, tuple[Field, list[int]]]]:
        """Each row's fields, with their dimensions. No field's bytes are read."""
        cdef fio_row *row
        self.step(fio_request_locate)
        found = []
        for at in range(self.c.n_rows):
            row, described = &self.c.rows[at], {}
            for name, f in self.field_numbers(at).items():
                field = layout_at(row).layout.fields[f]
                described[name] = field, [row.spans[<uint32_t>f].dims[k] for k in range(field.rank)]
            found.append(described)
        return found

    def fetch(self, out: Any = None) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """The stored bytes of one-field rows end to end, and their bounds."""
        cdef fio_row *rows = self.c.rows
        cdef cnp.ndarray bounds = new_int64s(self.c.n_rows + 1), data
        cdef int64_t total = 0
        cdef size_t at
        cdef uint64_t limit_nbytes = limit_of(limits.BATCH_BYTES)
        self.step(fio_request_locate, True)  # tables are in memory
        int64s(bounds)[0] = 0
        for at in range(self.c.n_rows):
            if rows[at].layout.n_fields != 1:
                raise ValueError(f"{self.where(at)} is not one run of bytes")
            if rows[at].spans.nbytes > limit_nbytes - total:
                raise ValueError(f"{self.where(at)}: {limits.BATCH_BYTES.refusal('the fetch')}")
            total += rows[at].spans.nbytes
            int64s(bounds)[at + 1] = total

        cdef PooledBuffer memory
        if out is None:
            memory = pooled(fio_buffer_acquire(total), total)
            data = new_array(UINT8, 1, &total, memory.data, memory)
        else:
            data = out if cnp.PyArray_Check(out) else np.frombuffer(out, UINT8)
            if data.descr != UINT8 or data.ndim != 1 or not cnp.PyArray_ISCARRAY(data):
                raise ValueError("out must be a flat, contiguous, writable uint8 array")
            if data.shape[0] < total:
                raise ValueError(f"out holds {len(data):,} bytes, but the records have {total:,}")
            data = data[:total]
        for at in range(self.c.n_rows):
            rows[at].spans.destination = <uint8_t *>cnp.PyArray_DATA(data) + int64s(bounds)[at]
        self.step(fio_request_fetch)
        return data, bounds

    def fetch_ahead(self) -> None:
        """Only bring the selected fields into the cache. Rows may be left unfilled."""
        for runs in self.runs or ():
            runs.fetch_ahead()
        self.step(fio_request_survey)

    def check(self) -> None:
        """Read every field against its checksum, and keep nothing."""
        cdef bint quick = self.is_one_mapped_row()
        self.step(fio_request_locate, quick)
        self.step(fio_request_check, quick and self.c.rows.end - self.c.rows.offset < QUICK_NBYTES)


cdef inline list fields_of(record, Splitter splitter, Rows rows, size_t at):
    try:
        return splitter.split(record)
    except (TypeError, ValueError) as error:
        raise prefixed(error, rows.where(at)) from None


cdef fio_status locate_alone(fio_request *request) noexcept nogil:
    """Leaves the paths for later, since following those reads their fields."""
    cdef fio_status status = fio_request_locate(request)
    return FIO_OK if status == FIO_NEEDS_MEMBERS else status


cdef const fio_projection *seen_through(Rows rows, const fio_projection *own) except NULL:
    cdef Projection projection = (<Projection>own.owner).through(rows.chosen_by)
    rows.owners.append(projection)
    return &projection.c


cdef const fio_shard *shard_seen_through(Rows rows, const fio_shard *own) except NULL:
    cdef fio_shard *shard = <fio_shard *>rows.allocate(sizeof(fio_shard))
    cdef const fio_projection **projections = <const fio_projection **>rows.allocate(
        own.segment.n_layouts * sizeof(void *))
    for k in range(own.segment.n_layouts):
        projections[k] = seen_through(rows, own.projections[k])
    shard[0] = own[0]
    shard.projections = projections
    return shard


cdef tuple first_found(dict tops, list places):
    """The first of these places that is there and not null, or else the last, and its value."""
    for place in places:
        value = tops[place[0]]
        try:
            for top, path in place[1:]:
                value = member_of(value, top, path)
        except ValueError:
            if place is places[-1]:
                raise
            value = None
        if value is not None:
            break
    return place[0], value


cdef inline uint64_t contents_nbytes(const fio_row *row, uint32_t f) noexcept:
    """A field's size. Its span's differs while it is compressed."""
    cdef uint64_t nbytes = row.layout.fields[f].item_nbytes
    for axis in range(row.layout.fields[f].rank):
        nbytes *= row.spans[f].dims[axis]
    return nbytes


cdef irregular_value(Rows rows, size_t at, uint32_t f):
    rows, at, f = rows.holder(at, f)
    cdef fio_row *row = &rows.c.rows[at]
    if row.segment == NULL:
        return rows.values[at][f]
    try:
        return segment_at(row).value(f, row.number)
    except (ValueError, ArithmeticError) as error:
        label = field_label(layout_at(row).names[f])
        raise undecodable(*rows.origin(at), error, f" ({label})") from None


cdef encoded_value(Rows rows, size_t at, uint32_t f):
    cdef const fio_span *span = &rows.c.rows[at].spans[f]
    cdef bytes data = span.data[:span.nbytes]
    if layout_at(&rows.c.rows[at]).kinds[f] == STR:
        try:
            return data.decode().removeprefix("\ufeff")
        except UnicodeDecodeError:
            pass  # Its decoder says what is wrong.
    cdef Rows holder = rows
    cdef size_t held_at = at
    if rows.c.rows[at].segment == NULL:
        holder, held_at, f = rows.holder(at, f)
    cdef fio_row *row = &holder.c.rows[held_at]
    try:
        return segment_at(row).decoders[layout_at(row).names[f]](data)
    except FastioError as error:
        raise holder.undecodable(held_at, error) from None


# The step between fetching compressed fields and using them.

cdef enum:
    KEPT_FROM_NBYTES = 1 << 18
    KEPT_NBYTES = 1 << 28

# The contents of large fields that slices were taken of, by segment and offset; the oldest first.
cdef dict _kept_contents = {}
cdef uint64_t _kept_nbytes = 0


cdef int keep_contents(key, bytes contents) except -1:
    global _kept_nbytes
    _kept_nbytes += len(contents) - len(_kept_contents.get(key, b""))
    _kept_contents[key] = contents
    while _kept_nbytes > KEPT_NBYTES:
        _kept_nbytes -= len(_kept_contents.pop(next(iter(_kept_contents))))
    return 0


cdef struct Compressed:
    fio_span *span
    size_t at  # its row
    uint64_t contents_nbytes


cdef class Decompressor:
    """Swaps compressed spans for their contents: `want` each, and then `run`."""

    def __cinit__(self, Rows request):
        self.request, self.wanted, self.codecs, self.to_keep = request, Buffer(), {}, {}
        self.limit_nbytes = limit_of(limits.UNPACKED_BYTES)

    cdef int want(self, size_t at, uint32_t f) except -1:
        cdef fio_row *row = &self.request.c.rows[at]
        cdef fio_span *span = &row.spans[f]
        if not span.flags & FIO_SPAN_COMPRESSED:
            return 0
        cdef uint64_t nbytes = contents_nbytes(row, f)
        if nbytes > self.limit_nbytes:
            refusal = limits.UNPACKED_BYTES.refusal(f"a field that unpacks to {nbytes:,} bytes")
            raise self.request.undecodable(at, FormatError(refusal))
        span.flags &= ~FIO_SPAN_COMPRESSED
        cdef Segment segment = segment_at(row)
        cdef size_t k = self.wanted.used // sizeof(Compressed)
        if self.request.c.slices != NULL and KEPT_FROM_NBYTES <= nbytes <= KEPT_NBYTES:
            key = segment.serial, span.offset, span.crc
            if (contents := _kept_contents.get(key)) is not None:
                self.request.owners.append(contents)
                span.data, span.nbytes, span.file, span.flags = bytes_at(contents), nbytes, NULL, 0
                return 0
            self.to_keep[k] = key
        if segment.codecs is None:
            self.decompress_all = segment.decompress_all
        else:
            self.codecs[k] = segment.codecs[f]
        cdef Compressed compressed = Compressed(span, at, nbytes)
        return self.wanted.add(&compressed, sizeof(compressed))

    cdef int run(self) except -1:
        cdef Compressed *wanted = <Compressed *>self.wanted.data
        cdef size_t count = self.wanted.used // sizeof(Compressed), k
        cdef uint64_t stored_nbytes = 0, total_nbytes = 0
        if count == 0:
            return 0
        cdef uint64_t limit_nbytes = limit_of(limits.BATCH_BYTES)
        cdef cnp.ndarray ranges = new_int64s(2 * count), sizes = new_int64s(count)
        for k in range(count):
            int64s(ranges)[2 * k], int64s(ranges)[2 * k + 1] = stored_nbytes, wanted[k].span.nbytes
            int64s(sizes)[k] = wanted[k].contents_nbytes
            stored_nbytes += wanted[k].span.nbytes
            total_nbytes += wanted[k].contents_nbytes
            if max(stored_nbytes, total_nbytes) > limit_nbytes:
                refusal = limits.BATCH_BYTES.refusal("the batch, unpacked,")
                raise ValueError(f"{self.request.where(wanted[k].at)}: {refusal}")
        cdef PooledBuffer stored = pooled(fio_buffer_acquire(stored_nbytes), stored_nbytes)
        for k in range(count):
            wanted[k].span.destination = <uint8_t *>stored.data + int64s(ranges)[2 * k]
        self.request.step(fio_request_fetch, self.request.is_one_mapped_row())

        if self.codecs:
            contents = [self.decompress_one(k, stored, ranges, sizes) for k in range(count)]
        else:
            contents = self.decompress_many(0, stored, ranges, sizes)
        self.request.owners.append(contents)
        cdef Py_buffer view
        for k in range(count):
            PyObject_GetBuffer(contents[k], &view, PyBUF_SIMPLE)
            wanted[k].span.data, wanted[k].span.nbytes = <uint8_t *>view.buf, view.len
            PyBuffer_Release(&view)
            if wanted[k].span.nbytes != wanted[k].contents_nbytes:
                raise self.request.undecodable(wanted[k].at, "it unpacks to the wrong size")
        for k, key in self.to_keep.items():
            keep_contents(key, wanted[k].span.data[:wanted[k].span.nbytes])
        return 0

    cdef decompress_many(self, size_t first, stored, ranges, sizes):
        cdef Compressed *wanted = <Compressed *>self.wanted.data + first
        contents, bad = self.decompress_all(stored, ranges, sizes)
        if bad is not None:
            raise self.request.undecodable(wanted[<size_t>bad].at, "its zstd data is damaged")
        return contents

    cdef decompress_one(self, size_t k, stored, ranges, sizes):
        cdef Compressed *wanted = <Compressed *>self.wanted.data + k
        codec = self.codecs.get(k)
        if codec is None:
            return self.decompress_many(k, stored, ranges[2 * k:2 * k + 2], sizes[k:k + 1])[0]
        try:
            return codec(wanted.span.data[:wanted.span.nbytes])
        except CorruptDataError as error:
            raise self.request.undecodable(wanted.at, error.cause) from error


# A request's rows as records, rather than as a batch.

cdef enum:
    # Iteration makes a smaller value only at its turn, from a copy. Hundreds of objects that are
    # made at once and freed one by one cost malloc more than that copy does.
    EARLY_FROM_NBYTES = 8192


@cython.wraparound(False)
cdef inline tuple wanted_of(Rows request, list wanted, size_t at):
    if wanted is None:
        return (<Projection>request.c.rows[at].projection.owner).order
    return <tuple>wanted[at]


cdef list fetch_values(Rows request, list wanted, uint64_t least_nbytes):
    """The fields `wanted[row]`, or else the selected ones, row after row, in one flat list.

    None in it is for `request.value`.
    """
    cdef Decompressor decompressor
    cdef fio_row *row
    cdef fio_span *span
    cdef CoreLayout core
    cdef size_t at
    cdef uint32_t f
    cdef uint64_t total_nbytes = 0
    cdef list values = []
    if request.c.compressed:
        decompressor = Decompressor(request)
        for at in range(request.c.n_rows):
            for f in wanted_of(request, wanted, at):
                decompressor.want(at, f)
        decompressor.run()

    # Arrays and bytes are read straight into their objects; the rest is decoded from a copy.
    for at in range(request.c.n_rows):
        row = &request.c.rows[at]
        core = layout_at(row)
        for f in wanted_of(request, wanted, at):
            span, value = &row.spans[f], None
            if span.destination != NULL:  # selected twice
                pass
            elif core.kinds[f] == ARRAY and span.nbytes >= least_nbytes:
                try:
                    value = new_array(core.dtypes[f], row.layout.fields[f].rank, span.dims)
                except ValueError as error:
                    raise request.undecodable(at, error) from None
                span.destination = <uint8_t *>cnp.PyArray_DATA(value)
            elif core.kinds[f] == BYTES and span.nbytes >= least_nbytes:
                value = PyBytes_FromStringAndSize(NULL, span.nbytes)
                span.destination = bytes_at(value)
            else:
                span.destination = <uint8_t *>request.allocate(span.nbytes)
            total_nbytes += span.nbytes
            values.append(value)
    request.step(fio_request_fetch, request.is_one_mapped_row() and total_nbytes < QUICK_NBYTES)
    return values


cdef list read_values(Rows request, list wanted):
    cdef list values = fetch_values(request, wanted, 0)
    cdef size_t at, k = 0
    cdef uint32_t f
    for at in range(request.c.n_rows):
        for f in <tuple>wanted[at]:
            if values[k] is None:
                values[k] = request.value(at, f)
            k += 1
    return values


@cython.final
@cython.freelist(4)
cdef class RecordStream:
    """A request's records, which have been read and checked, and are made as they are taken.

    `stream_of` makes one.
    """

    cdef Rows request
    cdef list values
    cdef size_t at, k  # the next row, and its first value

    def __len__(self) -> int:
        return self.request.c.n_rows - self.at

    def __iter__(self) -> RecordStream:
        return self

    def __next__(self) -> Any:
        if self.at == self.request.c.n_rows:
            raise StopIteration
        return self.take()

    @cython.boundscheck(False)
    @cython.wraparound(False)
    cdef take(self):
        cdef fio_row *row = &self.request.c.rows[self.at]
        cdef Projection projection = <Projection>row.projection.owner
        cdef size_t at = self.at, first = self.k, k, count = len(projection.order)
        cdef str form = layout_at(row).form
        cdef dict record
        self.at, self.k = at + 1, first + count
        if form == "dict":
            record = {}
            for k in range(count):
                record[projection.names[k]] = self.value(at, projection.order[k], first + k)
            return record
        if form == "single":
            return self.value(at, projection.order[0], first)
        items = [self.value(at, projection.order[k], first + k) for k in range(count)]
        return items if form == "list" else tuple(items)

    @cython.boundscheck(False)
    cdef inline value(self, size_t at, uint32_t f, size_t k):
        value = self.values[k]
        return self.request.value(at, f) if value is None else value


cdef RecordStream stream_of(Rows request, uint64_t least_nbytes):
    cdef RecordStream stream = RecordStream.__new__(RecordStream)
    cdef size_t at
    request.step(fio_request_locate, request.is_one_mapped_row())
    for at in range(request.c.n_rows):
        if (<Projection>request.c.rows[at].projection.owner).problem is not None:
            request.field_numbers(at)  # which raises
    stream.request, stream.values = request, fetch_values(request, None, least_nbytes)
    return stream


cdef first_record(Rows request):
    return stream_of(request, 0).take()


cdef list read_records(Rows request):
    cdef RecordStream stream = stream_of(request, 0)
    return [stream.take() for _ in range(request.c.n_rows)]
