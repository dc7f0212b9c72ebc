"""Python's side of the core's mode FIO_DECODE: the jobs that a decoder declines."""

cimport numpy as cnp
from fastio._core.libfastio cimport *
from fastio._core.rows cimport Rows

import numpy as np

from fastio._base.failures import is_bad_record, placed
from fastio.errors import FastioError


cdef class Decoder:
    """How an output of the mode "decode" gets its rows. A subclass in Cython points `c` at a
    fio_decoder and its options, and one in Python has methods for what that declines:

    `measure(job)` gives the row's length, where `dims` has -1 for it. `decode(job)` fills the row
    in. For a bad value, either raises a FastioError that names no file, and marks it with
    `bad_record` if a loader may skip it.
    """

    def __init__(self, dims: Sequence[int], crop_dtype: DTypeLike = "int64"):
        self.crop_dtype = np.dtype(crop_dtype)
        self.c.decoder, self.c.crop_nbytes = &self.declining, self.crop_dtype.itemsize
        for axis, size in enumerate(dims):
            self.c.dims[axis] = size


cdef class Job:
    """One encoded field of one row. Neither it nor its `values` may be kept."""

    @property
    def nbytes(self) -> int:
        return fio_job_nbytes(self.c)

    @property
    def length(self) -> int:
        return self.c.length

    @property
    def seed(self) -> int:
        return 0 if self.request.c.seeds == NULL else self.request.c.seeds[self.c.row]

    @property
    def values(self) -> NDArray[Any]:
        """The row in the batch, with room for its padding. Only `decode` has one."""
        cdef size_t k = self.c.output
        return new_array(self.dtype, self.request.c.recipe.outputs[k].rank,
                         self.request.c.results[k].dims, fio_job_row(self.c, k, FIO_VALUES), self)

    def read(self) -> bytes:
        """A checked copy of the field, which the request does not keep."""
        cdef fio_row *row = &self.request.c.rows[self.c.row]
        cdef fio_span *span = &row.spans[row.bindings[self.c.output].field]
        cdef fio_span before = span[0]
        cdef bytes data = PyBytes_FromStringAndSize(NULL, span.nbytes)
        span.destination = bytes_at(data)
        try:
            self.request.step(fio_request_fetch)
        finally:
            span[0] = before
        return data


cdef int take_declined(Rows request, tuple outputs, bint measuring, dict bad_rows) except -1:
    """The answer to FIO_NEEDS_LENGTHS, or else to FIO_NEEDS_DECODING.

    Given `bad_rows`, it goes on past bad records, and leaves their errors there.
    """
    cdef Job job = Job.__new__(Job)
    cdef uint64_t length
    job.request = request
    for j in range(request.c.n_jobs):
        job.c = &request.c.jobs[j]
        output = outputs[job.c.output]
        job.dtype = output.dtype
        try:
            if measuring and job.c.length < 0:
                length = output.decoder.measure(job)
                job.c.length = length
            elif not measuring and job.c.state == FIO_JOB_DECLINED:
                output.decoder.decode(job)
                job.c.state = FIO_JOB_DONE
        except FastioError as error:
            # One that names a file is about the container, which is never just a marked row.
            if error.path is not None or not marks_failures(job.c):
                f = request.c.rows[job.c.row].bindings[job.c.output].field
                if bad_rows is None or not is_bad_record(error):
                    raise placed(error, *request.stored_place(job.c.row, f)) from None
                bad_rows.setdefault(job.c.row, placed(error, *request.stored_place(job.c.row, f)))
            job.c.state, job.c.length = FIO_JOB_BAD, 0
    return 0


cdef bint marks_failures(const fio_job *job) noexcept:
    cdef const fio_recipe *recipe = job.request.recipe
    cdef size_t k = job.output
    while k < recipe.n_outputs and not recipe.outputs[k].wanted[FIO_DECODED]:
        k = fio_job_next(job, k)
    return k < recipe.n_outputs


cdef void take_decoded(fio_request *request, fio_request *earlier, const uint8_t *kept) noexcept:
    """Gives the `kept` rows of a request that has just been placed what `earlier` decoded there."""
    cdef fio_job *job
    cdef fio_array *array
    cdef fio_array *theirs
    cdef size_t k, j
    cdef int which
    if earlier.results == NULL or not have_like_jobs(request, earlier):
        return
    for k in range(request.recipe.n_outputs):
        for which in range(FIO_N_ARRAYS if request.recipe.outputs[k].decoding != NULL else 0):
            array, theirs = &request.results[k].arrays[which], &earlier.results[k].arrays[which]
            if not (request.own_memory or earlier.own_memory):
                array.data, theirs.data = theirs.data, array.data
            elif array.data != NULL:
                with nogil:
                    memcpy(array.data, theirs.data, array.nbytes)
    for j in range(request.n_jobs):
        job = &request.jobs[j]
        if kept[job.row] and earlier.jobs[j].state == FIO_JOB_DONE:
            job.state = FIO_JOB_DONE
            memcpy(job.note, earlier.jobs[j].note,
                   request.recipe.outputs[job.output].decoding.decoder.note_nbytes)


cdef bint have_like_jobs(const fio_request *one, const fio_request *other) noexcept:
    """Whether their decoded arrays are laid out alike, and all there. Their recipes may differ."""
    cdef const fio_decoding *decoding
    cdef const fio_decoding *theirs
    cdef const fio_array *array
    cdef size_t k
    cdef int which
    if one.n_jobs != other.n_jobs or one.recipe.n_outputs != other.recipe.n_outputs:
        return False
    for k in range(one.recipe.n_outputs):
        decoding, theirs = one.recipe.outputs[k].decoding, other.recipe.outputs[k].decoding
        if (decoding == NULL) != (theirs == NULL):
            return False
        for which in range(FIO_N_ARRAYS if decoding != NULL else 0):
            array = &other.results[k].arrays[which]
            if (one.results[k].arrays[which].nbytes != array.nbytes
                    or (one.results[k].arrays[which].data == NULL) != (array.data == NULL)):
                return False
    return True
