# Image outputs, and the images that the core leaves to Python.

cdef dict _CROPS = {None: FIO_CROP_NONE, "center": FIO_CROP_CENTER, "random": FIO_CROP_RANDOM}


@cython.final
cdef class Libjpeg:
    cdef fio_libjpeg c

    def __cinit__(self, address_of):
        for k in range(FIO_N_LIBJPEG_FUNCTIONS):
            self.c.functions[k] = <void *><size_t>address_of(fio_libjpeg_names[k].decode())
        if not fio_libjpeg_init(&self.c):
            raise OSError("its binary interface is not a known one")

    def decode(self, bytes data not None, box):
        left, top, right, bottom = box
        cdef cnp.ndarray out = np.empty((bottom - top, right - left, 4), UINT8)
        if fio_libjpeg_decode(&self.c, bytes_at(data), len(data),
                              fio_box(left, top, right, bottom, 0),
                              <uint8_t *>cnp.PyArray_DATA(out)):
            return out


def survey_jpeg(bytes data not None):
    cdef fio_jpeg jpeg
    return jpeg if fio_survey_jpeg(bytes_at(data), len(data), &jpeg) else None


cdef const fio_image *image_of(list owners, plan) except NULL:
    cdef fio_image *image = <fio_image *>zeroed(owners, sizeof(fio_image))
    rule = plan.rule
    owners.append(plan)
    image.height, image.width = rule.size
    image.crop, image.fraction = _CROPS[rule.crop], rule.crop_fraction
    image.scale, image.ratio = rule.scale, rule.ratio
    image.flip, image.planar, image.stream = rule.flip, rule.layout == "CHW", plan.stream
    image.exif = rule.exif
    mean, std = rule.mean or [0] * 3, rule.std or [1] * 3
    image.mean, image.std = mean, std
    image.levels = NULL if plan.levels is None else bytes_at(plan.levels)
    image.library = NULL if plan.library is None else &(<Libjpeg?>plan.library).c
    return image


cdef int expect_images(Request request) except -1:
    request.c.decodes, request.readers = True, {}
    request.c.image_limits = fio_image_limits(
        limit_of(limits.IMAGE_PIXELS, b"FASTIO_MAX_IMAGE_PIXELS"),
        limit_of(limits.IMAGE_BYTES, b"FASTIO_MAX_IMAGE_BYTES"),
        limit_of(limits.IMAGE_SCANS, b"FASTIO_MAX_IMAGE_SCANS"))
    return 0


cdef cnp.ndarray loose_seeds(size_t count):
    """For a batch that no loader made. torch seeds Python's generator in each worker."""
    return np.frombuffer(random.randbytes(8 * count), UINT64).copy()


def _stored_bytes(Request request, size_t at, uint32_t f):
    """A checked copy of a span, which the request does not keep."""
    cdef fio_span *span = &request.c.rows[at].spans[f]
    cdef fio_span before = span[0]
    cdef bytes data = PyBytes_FromStringAndSize(NULL, span.nbytes)
    span.destination = bytes_at(data)
    try:
        request.step(fio_request_fetch)
    finally:
        span[0] = before
    return data


cdef tuple image_origin(Request request, size_t at, uint32_t selected):
    """The file and record that a field came from, through whatever views."""
    while request.original is not None:
        request = request.original
    cdef uint32_t f = request.c.rows[at].projection.fields[selected]
    request, at, f = request.holder(at, f)
    path, number = request.origin(at)
    values = None if request.values is None else request.values[at]
    if values is not None and type(values[f]) is Span:
        return values[f].file.name, number
    reader = (request.readers or {}).get(at)
    places = [] if reader is None else reader.locate(number)
    return places[0][:2] if places else (path, number)


cdef int draw_undecoded(Request request) except -1:
    cdef const uint8_t *pixels
    cdef int32_t width, height, orientation
    cdef fio_status status
    cdef size_t at, output
    cdef uint32_t f
    while request.c.n_undecoded:
        at, output = request.c.undecoded.row, request.c.undecoded.output
        f = request.c.rows[at].bindings[output].field
        plan = (<Recipe>request.c.recipe.owner).outputs[output].image
        read = functools.partial(_stored_bytes, request, at, f)
        pixels, width, height, orientation, data = NULL, 0, 0, 0, None
        found = plan.decode(read, request.c.rows[at].spans[f].nbytes)
        if isinstance(found, Exception):
            if not plan.marks_failures:
                path, number = image_origin(request, at, request.c.recipe.outputs[output].selected)
                kind = unsupported if isinstance(found, FormatError) else corrupt
                raise kind(path, found.cause, number)
        else:
            data, width, height, orientation = found
            if width < 1 or height < 1 or len(data) != 4 * <int64_t>width * height:
                raise RuntimeError(f"{len(data):,} bytes are no image of {width} x {height}")
            pixels = bytes_at(data)
        with nogil:
            status = fio_request_draw(&request.c, pixels, fio_stance(width, height, orientation))
        if status != FIO_OK:
            raise MemoryError()
        found = data = None  # before the next image takes its memory
    return 0
