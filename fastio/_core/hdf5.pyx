# distutils: extra_compile_args = -O3
"""HDF5's chunks and heaps: the loops over their bytes. Damage raises CorruptDataError."""

cimport cython
cimport numpy as cnp
from fastio._core.libfastio cimport *
from fastio._core.files cimport File

import numpy as np

from fastio.errors import CorruptDataError

cdef enum:
    SLACK = 32  # Short copies are made this long where there is room, which takes no loop.
    STRIPE_NBYTES = 1 << 14  # of rows that are put together at a time, within the nearest cache

ctypedef int (*BloscDecompress)(const void *, void *, size_t, int) noexcept nogil


cdef inline void interleave(const uint8_t *planes, uint8_t *out, size_t count,
                            size_t item_nbytes) noexcept nogil:
    cdef size_t k, plane
    for k in range(count):
        for plane in range(item_nbytes):
            out[k * item_nbytes + plane] = planes[plane * count + k]


def unshuffled(bytes data not None, size_t item_nbytes) -> bytes:
    """Items from their first bytes, their second bytes and so on. A partial item stays as it is."""
    cdef size_t nbytes = len(data), count = nbytes // item_nbytes
    cdef size_t whole = count * item_nbytes
    result = PyBytes_FromStringAndSize(NULL, nbytes)
    cdef const uint8_t *planes = bytes_at(data)
    cdef uint8_t *out = bytes_at(result)
    with nogil:
        # With a constant size, the loop becomes vector code.
        if item_nbytes == 2:
            interleave(planes, out, count, 2)
        elif item_nbytes == 4:
            interleave(planes, out, count, 4)
        elif item_nbytes == 8:
            interleave(planes, out, count, 8)
        else:
            interleave(planes, out, count, item_nbytes)
    memcpy(out + whole, planes + whole, nbytes - whole)
    return result


cdef inline void repeat(uint8_t *out, size_t distance, size_t count, size_t room) noexcept nogil:
    """Copies `count` bytes from `distance` back, which may reach into the copy itself."""
    cdef const uint8_t *source = out - distance
    cdef size_t k = 0
    if room < count + SLACK:
        for k in range(count):
            out[k] = source[k]
        return
    if distance < 8:  # Once a pattern has been repeated, its repeats lie far enough back.
        for k in range(8):
            out[k] = source[k]
        k, source = 8, out - <uint8_t>b"\x00\x08\x08\x09\x08\x0a\x0c\x0e"[distance]
    while k < count:
        memcpy(out + k, source + k, 8)
        k += 8


cdef int64_t undo_lzf(const uint8_t *data, size_t nbytes, uint8_t *out,
                      size_t most) noexcept nogil:
    """The size of the contents, or -1. Each step is up to 32 bytes as they are, or a repeat."""
    cdef size_t at = 0, done = 0, control, count, distance
    while at < nbytes:
        control = data[at]
        at += 1
        if control < 32:
            count = control + 1
            if nbytes - at >= SLACK and most - done >= SLACK:
                memcpy(out + done, data + at, SLACK)
            elif nbytes - at >= count and most - done >= count:
                memcpy(out + done, data + at, count)
            else:
                return -1
            at += count
        else:
            count = (control >> 5) + 2
            if count == 9 and at < nbytes:
                count += data[at]
                at += 1
            if at == nbytes:
                return -1
            distance = ((control & 31) << 8) + data[at] + 1
            at += 1
            if distance > done or count > most - done:
                return -1
            repeat(out + done, distance, count, most - done)
        done += count
    return done


def from_lzf(bytes data not None, size_t most) -> bytes:
    """What LZF data holds, which must be at most `most` bytes."""
    cdef size_t nbytes = len(data)
    cdef int64_t done
    result = PyBytes_FromStringAndSize(NULL, most)
    cdef const uint8_t *stored = bytes_at(data)
    cdef uint8_t *out = bytes_at(result)
    if most < QUICK_NBYTES:
        done = undo_lzf(stored, nbytes, out, most)
    else:
        with nogil:
            done = undo_lzf(stored, nbytes, out, most)
    if done < 0:
        raise CorruptDataError("its LZF data is damaged, or holds more than a chunk")
    return result[:done]


def from_blosc(size_t address, bytes data not None, size_t most) -> bytes:
    """The same for Blosc, given the address of its `blosc_decompress_ctx`."""
    cdef const uint8_t *stored = bytes_at(data)
    cdef uint32_t[4] header  # versions and flags, then the sizes of the contents, a block and all
    cdef int done
    memset(header, 0xFF, sizeof(header))
    memcpy(header, stored, min(<size_t>len(data), sizeof(header)))
    if header[1] > most or not sizeof(header) <= header[3] <= <size_t>len(data):
        raise CorruptDataError("its Blosc data is cut short, or holds more than a chunk")
    result = PyBytes_FromStringAndSize(NULL, header[1])
    cdef uint8_t *out = bytes_at(result)
    if header[1] < QUICK_NBYTES:
        done = (<BloscDecompress>address)(stored, out, header[1], 1)
    else:
        with nogil:
            done = (<BloscDecompress>address)(stored, out, header[1], 1)
    if <int64_t>done != header[1]:
        raise CorruptDataError("its Blosc data is damaged")
    return result


cdef struct Axis:
    size_t size, step  # of the array, and of a chunk
    size_t stride, chunk_stride, grid_stride  # in bytes, bytes and chunks
    size_t extent  # of the box that is being copied


cdef inline void copy_runs(uint8_t *out, const uint8_t *source, Axis axis,
                           size_t nbytes) noexcept nogil:
    cdef size_t k
    for k in range(axis.extent):
        memcpy(out + k * axis.stride, source + k * axis.chunk_stride, nbytes)


cdef void copy_box(uint8_t *out, const uint8_t *source, const Axis *axes,
                   size_t rank) noexcept nogil:
    cdef size_t k, nbytes = axes[1].extent
    if rank > 2:
        for k in range(axes.extent):
            copy_box(out + k * axes.stride, source + k * axes.chunk_stride, axes + 1, rank - 1)
    elif nbytes == 1:  # A constant size takes no call.
        copy_runs(out, source, axes[0], 1)
    elif nbytes == 2:
        copy_runs(out, source, axes[0], 2)
    elif nbytes == 4:
        copy_runs(out, source, axes[0], 4)
    elif nbytes == 8:
        copy_runs(out, source, axes[0], 8)
    elif nbytes == 16:
        copy_runs(out, source, axes[0], 16)
    elif nbytes == 32:
        copy_runs(out, source, axes[0], 32)
    else:
        copy_runs(out, source, axes[0], nbytes)


@cython.cdivision(True)
cdef void join_band(uint8_t *out, const uint8_t **chunks, Axis *axes, size_t rank) noexcept nogil:
    cdef size_t row = 0, stripe = max(STRIPE_NBYTES // axes.stride, <size_t>8)
    cdef size_t chunk, k, at, corner
    while row < axes.step:
        axes.extent = min(stripe, axes.step - row)
        for chunk in range(axes.grid_stride):
            at = row * axes.stride
            for k in range(1, rank):
                corner = chunk % axes[k - 1].grid_stride // axes[k].grid_stride * axes[k].step
                axes[k].extent = min(axes[k].step, axes[k].size - corner)
                at += corner * axes[k].stride
            copy_box(out + at, chunks[chunk] + row * axes.chunk_stride, axes, rank)
        row += stripe


def joined_chunks(list chunks not None, shape: Sequence[int], chunk_shape: Sequence[int],
                  size_t item_nbytes) -> NDArray[np.uint8]:
    """The bytes of an array, from those of all its chunks in C order. Its rows are whole bands."""
    sizes, steps = [*shape, item_nbytes], [*chunk_shape, item_nbytes]
    # The last axis is of bytes, and as long as the chunks allow.
    while len(sizes) > 2 and sizes[-1] == steps[-1]:
        sizes[-2:], steps[-2:] = [sizes[-2] * sizes[-1]], [steps[-2] * steps[-1]]
    cdef list owners = []
    cdef size_t rank = len(sizes), k
    cdef Axis *axes = <Axis *>zeroed(owners, rank * sizeof(Axis))
    nbytes = chunk_nbytes = n_chunks = 1
    for k in reversed(range(rank)):
        axes[k] = Axis(sizes[k], steps[k], nbytes, chunk_nbytes, n_chunks, 0)
        nbytes, chunk_nbytes = nbytes * sizes[k], chunk_nbytes * steps[k]
        n_chunks *= -(-sizes[k] // steps[k])
    if rank < 2 or not nbytes or sizes[0] % steps[0] or len(chunks) != n_chunks:
        raise ValueError("the chunks do not make whole bands of that shape")
    cdef const uint8_t **sources = <const uint8_t **>zeroed(owners, len(chunks) * sizeof(void *))
    for k, chunk in enumerate(chunks):
        if len(<bytes?>chunk) != chunk_nbytes:
            raise ValueError("a chunk is not of that shape")
        sources[k] = bytes_at(chunk)
    cdef cnp.ndarray result = np.empty(nbytes, UINT8)
    cdef uint8_t *out = <uint8_t *>cnp.PyArray_DATA(result)
    with nogil:
        for k in range(axes.size // axes.step):
            join_band(out + k * axes.step * axes.stride, sources + k * axes.grid_stride, axes, rank)
    return result


# Values of variable length are numbered objects in the collections of the file's global heap.

cdef packed struct HeapId:
    uint32_t length
    uint64_t address  # of its collection, or 0 for no value
    uint32_t number

cdef struct Header:  # of a collection, whose size counts it, or of an object, whose size does not
    uint64_t tag, nbytes


@cython.final
cdef class HeapCollection:
    cdef bytes data
    cdef Buffer places  # of each object's header, by number; 0 for none

    def __cinit__(self, File file not None, offset: int):
        head = file.read(offset, sizeof(Header))
        nbytes = int.from_bytes(head[8:], "little")
        if not head.startswith(b"GCOL\x01"):
            raise CorruptDataError("a heap is damaged")
        self.data, self.places = file.read(offset, nbytes), Buffer()
        cdef uint64_t at = sizeof(Header), end = nbytes, none = 0, number
        cdef Header header
        while at + sizeof(Header) <= end:
            memcpy(&header, bytes_at(self.data) + at, sizeof(Header))
            number = header.tag & 0xFFFF
            if not number:  # The rest is free.
                if header.nbytes != end - at:
                    raise CorruptDataError("a heap is damaged")
                break
            if header.nbytes > end - at - sizeof(Header):
                raise CorruptDataError("a heap is damaged")
            while self.places.used <= 8 * number:
                self.places.add(&none, 8)
            (<uint64_t *>self.places.data)[number] = at
            at += sizeof(Header) + ((header.nbytes + 7) & ~<uint64_t>7)

    cdef const uint8_t *value(self, uint64_t number, uint64_t nbytes) except NULL:
        cdef Header header
        cdef const uint8_t *start
        if 8 * number < self.places.used and (<uint64_t *>self.places.data)[number]:
            start = bytes_at(self.data) + (<uint64_t *>self.places.data)[number]
            memcpy(&header, start, sizeof(Header))
            if header.nbytes == nbytes:
                return start + sizeof(Header)
        raise CorruptDataError("a heap lacks a value")


def heap_values(File file not None, bytes ids not None, base: int, uint16_t item_nbytes,
                bint is_text) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
    """The bounds of the values that these heap ids name, in items, and their bytes end to end.

    Addresses count from `base`.
    """
    cdef const HeapId *first = <const HeapId *>bytes_at(ids)
    cdef size_t count = len(ids) // sizeof(HeapId), k
    cdef uint64_t total = 0, nbytes, address = 0
    for k in range(count):
        total += <uint64_t>first[k].length * item_nbytes
        if total > file.c.size:
            raise CorruptDataError("its values claim to be too large")
    cdef cnp.ndarray bounds = new_int64s(count + 1), values = np.empty(total, UINT8)
    cdef uint8_t *out = <uint8_t *>cnp.PyArray_DATA(values)
    cdef HeapCollection heap = None
    cdef dict heaps = {}  # A writer goes back and forth among those that have room.
    int64s(bounds)[0] = kept_nbytes = 0
    for k in range(count):
        nbytes = <uint64_t>first[k].length * item_nbytes
        if nbytes:
            if heap is None or first[k].address != address:
                address = first[k].address
                if (heap := heaps.get(address)) is None:
                    if kept_nbytes > 2**20:
                        heaps, kept_nbytes = {}, 0
                    heap = heaps[address] = HeapCollection(file, base + <object>address)
                    kept_nbytes += len(heap.data) + heap.places.used
            memcpy(out, heap.value(first[k].number, nbytes), nbytes)
            if is_text and memchr(out, 0, nbytes):  # h5py would end it there.
                raise CorruptDataError("a string holds a null character")
            out += nbytes
        int64s(bounds)[k + 1] = int64s(bounds)[k] + first[k].length
    return bounds, values
