# Folders, and records that are a file each.

def list_folder(str path not None):
    cdef bytes encoded = os.fsencode(path)
    cdef const char *name = encoded
    cdef fio_folder folder
    cdef fio_status status
    cdef int error
    with nogil:
        status = fio_folder_list(&folder, name)
        error = errno
    try:
        if status != FIO_OK:
            raise file_error(status, error, path, None)
        sizes = new_int64s(folder.count)
        if folder.count == 0:
            return [], sizes
        memcpy(int64s(sizes), folder.sizes, folder.count * sizeof(int64_t))
        return os.fsdecode(folder.names[:folder.names_nbytes - 1]).split("\0"), sizes
    finally:
        fio_folder_free(&folder)


@cython.final
cdef class Files(Segment):
    cdef bytes root, names
    cdef object contents_of

    def __init__(self, str root not None, bytes names not None, bounds, labels, max_length, io,
                 contents_of):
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
            self.keep_int64s(labels, len(labels), "labels"), max_length, _IO[io],
            contents_of is not None)
        self.count = len(labels)

    cdef str path_of(self, int64_t number):
        cdef const int64_t *bounds = self.c.listing.bounds + number
        return os.fsdecode(self.root + self.names[bounds[0]:bounds[1]])

    cdef int unpack(self, Request request, size_t at) except -1:
        """For a row whose file starts as gzip does."""
        cdef fio_row *row = &request.c.rows[at]
        cdef cnp.ndarray contents
        found = self.contents_of(row.number)
        if type(found) is not Span:
            contents = found
            request.owners.append(contents)
            row.spans[0] = fio_span(<uint8_t *>cnp.PyArray_DATA(contents), NULL, 0, contents.size,
                                    <const int64_t *>contents.shape, NULL, 0, 0, 0, 0)
        row.layout = self.c.layouts[0]
        return 0
