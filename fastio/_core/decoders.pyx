"""Python's side of the core's mode FIO_DECODE: the jobs that a decoder declines."""

cimport numpy as cnp
from fastio._core.libfastio cimport *
from fastio._core.rows cimport Rows

import numpy as np

from fastio._base.failures import placed
from fastio.errors import FastioError


cdef class Decoder:
    """How an output of the mode "decode" gets its rows. A subclass in Cython points `c` at a
    fio_decoder and its options, and one in Python has methods for what that declines:

    `measure(job)` gives the row's length, where `dims` has -1 for it. `decode(job)` fills the row
    in. For a bad value, either raises a FastioError that names no file.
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


cdef int take_declined(Rows request, tuple outputs, bint measuring) except -1:
    """The answer to FIO_NEEDS_LENGTHS, or else to FIO_NEEDS_DECODING."""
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
                raise placed(error, *request.stored_place(job.c.row, f)) from None
            job.c.state, job.c.length = FIO_JOB_BAD, 0
    return 0


cdef bint marks_failures(const fio_job *job) noexcept:
    cdef const fio_recipe *recipe = job.request.recipe
    cdef size_t k = job.output
    while k < recipe.n_outputs and not recipe.outputs[k].wanted[FIO_DECODED]:
        k = fio_job_next(job, k)
    return k < recipe.n_outputs
