"""Where records are. Each object checks what it is given, so that C can follow it blindly."""

cimport cython
cimport numpy as cnp
from fastio._core.libfastio cimport *
from fastio._core.files cimport File, Span, io_named
from fastio._core.indices cimport checked, find_member
from fastio._core.layouts cimport CoreLayout, core_layout_of

import itertools
import os

import numpy as np

from fastio._base.failures import corrupt, unsupported
from fastio._base.layouts import layout_of
from fastio.errors import FormatError

cdef object _serials = itertools.count()
cdef fio_file _no_file  # for a segment whose records are a file each


@cython.no_gc_clear
cdef class Segment:
    """Where the records of one file are, in a form that the core follows without Python."""

    def __len__(self) -> int:
        return self.count

    cdef str path_of(self, int64_t number):
        return self.file.name

    cdef CoreLayout layout_for(self, fio_row *row, list owners):
        """The layout of a row that the core leaves to Python. `owners` keeps what it points to."""
        raise NotImplementedError

    cdef value(self, uint32_t f, int64_t number):
        """A field that the core marks as irregular."""
        raise NotImplementedError

    cdef int begin(self, fio_locator locator, File file, layouts) except -1:
        if self.owners is not None:
            raise TypeError("a segment is set up once")
        self.file, self.layouts, self.owners = file, tuple(layouts), []
        self.c.locator, self.c.owner = locator, <void *>self
        self.c.file = &_no_file if file is None else &file.c
        self.c.n_layouts, self.serial = len(self.layouts), next(_serials)
        cdef const fio_layout **table = <const fio_layout **>zeroed(
            self.owners, self.c.n_layouts * sizeof(void *))
        cdef CoreLayout core
        for k, layout in enumerate(self.layouts):
            try:
                core = core_layout_of(layout)
            except FormatError as error:
                raise unsupported(file.name, error.cause) from None
            self.owners.append(core)
            table[k] = &core.c
        self.c.layouts = table
        return 0

    cdef const void *keep(self, values, dtype, count, str what) except NULL:
        try:
            array = np.asarray(values, dtype, "C").reshape(-1)
            if not array.flags.aligned:
                array = array.copy()
        except OverflowError:
            raise corrupt(self.file.name, f"the {what} are impossibly large") from None
        if len(array) != count:
            raise ValueError(f"expected {count:,} {what}, not {len(array):,}")
        self.owners.append(array)
        return cnp.PyArray_DATA(array)

    cdef const int64_t *keep_int64s(self, values, count, str what) except NULL:
        return <const int64_t *>self.keep(values, INT64, count, what)


@cython.final
cdef class Table(Segment):
    """Record i starts at `offsets[i]`, and holds the fields of `layouts[which[i]]` back to back.

    `dims` is flat: the dimensions of every field of record 0, then of record 1, and so on (a
    bytes field has one, its size). `checksums` are the CRC32C of one-field records.
    """

    def __init__(self, File file not None, layouts: Sequence[Layout], offsets: ArrayLike,
                 dims: ArrayLike, which: ArrayLike | None = None,
                 checksums: ArrayLike | None = None):
        self.begin(FIO_TABLE, file, layouts)
        count = len(offsets)
        self.c.table.offsets = self.keep_int64s(offsets, count, "offsets")
        n_dims = np.array([self.c.layouts[k].n_dims for k in range(self.c.n_layouts)], INT64)
        if which is None:
            total = count and count * int(n_dims[0])
        else:
            which = np.array(which, INT64)
            checked(which, count, self.c.n_layouts)
            self.c.table.which = self.keep_int64s(which, count, "layout numbers")
            ends = np.cumsum(n_dims[which])
            self.c.table.dims_starts = self.keep_int64s(ends - n_dims[which], count, "starts")
            total = count and int(ends[-1])
        self.c.table.dims = self.keep_int64s(dims, total, "dimensions")
        if checksums is not None:
            self.c.table.checksums = <const uint32_t *>self.keep(
                checksums, np.uint32, count, "checksums")
        self.count = count


@cython.final
cdef class TableInFile(Segment):
    """Records of one flat array, whose int64 offsets and int32 lengths stay in the file `index`."""

    def __init__(self, File file not None, layout: Layout, count: int, File index not None,
                 offsets_at: int, lengths_at: int):
        self.begin(FIO_TABLE, file, [layout])
        if self.c.layouts[0].n_fields != 1 or self.c.layouts[0].n_dims != 1:
            raise ValueError("expected one field of rank 1")
        index.check_range(offsets_at, 8 * count, None)
        index.check_range(lengths_at, 4 * count, None)
        self.owners.append(index)
        self.c.table.index = &index.c
        self.c.table.offsets_at, self.c.table.lengths_at = offsets_at, lengths_at
        self.count = count


@cython.final
cdef class Members(Segment):
    """Record i has the fields of `layouts[which[i]]`, which are the members that follow those of
    the record before. The other arrays are those of fio_members.

    `decoders` has each field that is not bytes. They raise FastioErrors that name no file.
    """

    def __init__(self, File file not None, layouts: Sequence[Layout], which: ArrayLike,
                 offsets: ArrayLike, sizes: ArrayLike, dict decoders not None):
        self.begin(FIO_MEMBERS, file, layouts)
        which = np.array(which, INT64)
        checked(which, len(which), self.c.n_layouts)
        counts = np.array([len(layout.fields) for layout in layouts], INT64)[which]
        self.c.members = fio_members(
            self.keep_int64s(which, len(which), "layout numbers"),
            self.keep_int64s(counts.cumsum() - counts, len(which), "starts"),
            self.keep_int64s(offsets, counts.sum(), "offsets"),
            self.keep_int64s(sizes, counts.sum(), "sizes"))
        self.count, self.decoders = len(which), decoders


@cython.final
cdef class Columns(Segment):
    """Field f of record i is row i of `columns[f]`, which is a `_formats.columns.Column`."""

    def __init__(self, File file not None, layout: Layout, count: int, columns: Sequence[Any]):
        self.begin(FIO_COLUMNS, file, [layout])
        cdef const fio_layout *fields = self.c.layouts[0]
        if len(columns) != fields.n_fields:
            raise ValueError(f"expected {fields.n_fields} columns, not {len(columns)}")
        cdef fio_column *built = <fio_column *>zeroed(
            self.owners, len(columns) * sizeof(fio_column))
        self.c.columns, self.codecs = built, [column.decompress for column in columns]
        for f, column in enumerate(columns):
            block_rows = column.block_rows or max(count, 1)
            blocks = -(-count // block_rows) if column.block_rows else 1
            built[f].block_rows = block_rows
            built[f].dims = self.keep_int64s(column.shape, fields.fields[f].rank, "dimensions")
            built[f].block_offsets = self.keep_int64s(column.offsets, blocks, "offsets")
            if column.decompress is not None:
                built[f].block_sizes = self.keep_int64s(column.sizes, count, "sizes")
        self.count = count


@cython.final
cdef class Files(Segment):
    """Record i is the first `max_length` bytes of the file `names[bounds[i]:bounds[i + 1]]`, and
    `labels[i]`, unless `labels` is None. It has no `file`.

    `contents_of(i)` is asked about each file that starts as gzip does. It gives the contents, or
    any Span to have the file read as it is. With `sizes`, a file of another size raises.
    """

    cdef bytes root, names
    cdef object contents_of

    def __init__(self, str root not None, bytes names not None, bounds: ArrayLike,
                 labels: ArrayLike | None, max_length: int, io: str,
                 contents_of: Callable[[int], Span | NDArray[np.uint8]] | None,
                 sizes: ArrayLike | None = None):
        fields = [(0, "array", UINT8, 1), (1, "number", INT64, 0)]
        self.begin(FIO_FILES, None, [layout_of("tuple", fields[:1] if labels is None else fields)])
        if labels is None:
            labels = np.zeros(len(bounds) - 1, INT64)
        bounds = np.asarray(bounds, INT64)
        if (np.diff(bounds, prepend=0, append=len(names)) < 0).any():
            raise ValueError("the names' bounds are out of order")
        self.root, self.names = os.fsencode(os.path.join(root, "")), names
        self.contents_of = contents_of
        self.c.listing = fio_listing(
            self.root, self.names, self.keep_int64s(bounds, len(labels) + 1, "bounds"),
            self.keep_int64s(labels, len(labels), "labels"), max_length, io_named(io),
            contents_of is not None, NULL)
        if sizes is not None:
            self.c.listing.sizes = self.keep_int64s(sizes, len(labels), "sizes")
        self.count = len(labels)

    cdef str path_of(self, int64_t number):
        cdef const int64_t *bounds = self.c.listing.bounds + number
        return os.fsdecode(self.root + self.names[bounds[0]:bounds[1]])

    cdef CoreLayout layout_for(self, fio_row *row, list owners):
        """For a file that starts as gzip does."""
        cdef cnp.ndarray contents
        found = self.contents_of(row.number)
        if type(found) is not Span:
            contents = found
            owners.append(contents)
            row.spans[0] = fio_span(<uint8_t *>cnp.PyArray_DATA(contents), NULL, 0, contents.size,
                                    <const int64_t *>contents.shape, NULL, 0, 0, 0, 0)
        return <CoreLayout>self.c.layouts[0].owner


# Records in Arrow's layout, and the rows of them that the core leaves to Python.

@cython.final
cdef class Nesting:
    """How a layout's fields lie in the nodes of a strip. Each of `nests` is a `_base.nests.Nest`.

    The core leaves a field whose nest is None, and any value that makes no array, to
    `value_of(field's number, file, the strip's nodes, row in the strip)`.
    """

    cdef fio_nest *c
    cdef readonly object layout  # type: Layout
    cdef readonly size_t n_nodes
    cdef object value_of
    cdef list owners
    cdef dict variants  # layouts, by which of their fields are no arrays

    def __cinit__(self, layout: Layout, nests: Sequence[Any], size_t n_nodes,
                  value_of: Callable[..., Any]):
        self.layout, self.n_nodes, self.value_of = layout, n_nodes, value_of
        self.owners, self.variants = [], {}
        self.c = <fio_nest *>zeroed(self.owners, len(nests) * sizeof(fio_nest))
        cdef fio_level *levels
        cdef int64_t *dims
        for f, (field, nest) in enumerate(zip(layout.fields, nests, strict=True)):
            if nest is None:
                self.c[f].irregular = True
                continue
            last_node = nest.first_node + sum([1 + level.skipped_nodes for level in nest.levels])
            if last_node >= n_nodes or len(nest.dims) != field.rank:
                raise ValueError(f"the nest of {field.name!r} does not fit its nodes or its rank")
            levels = <fio_level *>zeroed(self.owners, len(nest.levels) * sizeof(fio_level))
            for k, (offset_nbytes, size, skipped_nodes) in enumerate(nest.levels):
                levels[k] = fio_level(offset_nbytes, size, skipped_nodes)
            dims = <int64_t *>zeroed(self.owners, field.rank * sizeof(int64_t))
            for k, size in enumerate(nest.dims):
                dims[k] = size
            self.c[f] = fio_nest(levels, len(nest.levels), nest.first_node, dims, nest.bits, False,
                                 NULL)
            if nest.null is not None:
                self.owners.append(nest.null)
                self.c[f].null = bytes_at(nest.null)

    cdef CoreLayout variant(self, const fio_span *spans):
        """Such a field keeps its dtype, which tells a batch that it should have held numbers,
        and has the rank 0 if that was only one.
        """
        fields = self.layout.fields
        key = tuple([f for f in range(len(fields))
                     if spans[f].flags & (FIO_SPAN_NULL | FIO_SPAN_IRREGULAR)])
        core = self.variants.get(key)
        if core is None:
            fields = [field._replace(kind="object", rank=min(field.rank, 1)) if f in key else field
                      for f, field in enumerate(fields)]
            core = remember(self.variants, key, core_layout_of(layout_of(self.layout.form, fields)))
        return core


@cython.final
cdef class Strips(Segment):
    """Strip k has the records from `starts[k]` to `starts[k + 1]`. `nodes[k, n]` is a node."""

    cdef Nesting nesting
    cdef cnp.ndarray nodes

    def __init__(self, File file not None, Nesting nesting not None, starts: ArrayLike,
                 nodes: ArrayLike):
        self.begin(FIO_STRIPS, file, [nesting.layout])
        cdef size_t count = len(starts) - 1
        self.nesting, self.nodes = nesting, np.require(nodes, INT64, ["C", "A"])
        self.c.strips = fio_strips(
            self.keep_int64s(starts, count + 1, "starts"), count, nesting.c,
            <const fio_node *>self.keep_int64s(self.nodes, count * nesting.n_nodes * 3, "nodes"),
            nesting.n_nodes)
        self.count = self.c.strips.starts[count]

    cdef CoreLayout layout_for(self, fio_row *row, list owners):
        """For a record with a null, or with a value that makes no array."""
        return self.nesting.variant(row.spans)

    cdef value(self, uint32_t f, int64_t number):
        cdef Py_ssize_t strip = find_member(self.c.strips.starts, self.c.strips.count, number)
        return self.nesting.value_of(
            f, self.file, self.nodes[strip], number - self.c.strips.starts[strip])
