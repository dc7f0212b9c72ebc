# distutils: extra_compile_args = -O2
"""The frames of a TFRecord file, and TensorFlow's Example."""

cimport numpy as cnp
from fastio._core.libfastio cimport *
from fastio._core.files cimport File, Read

import numpy as np

from fastio._base.failures import corrupt


def scan_tfrecord(File file not None) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The offset, size and unmasked CRC32C of each frame's data. Only the lengths are checked."""
    cdef uint64_t position = 0
    cdef size_t count, capacity = min(<uint64_t>65536, file.c.size // 16 + 1)
    cdef cnp.ndarray offsets = new_int64s(capacity), sizes = new_int64s(capacity)
    cdef cnp.ndarray checksums = np.empty(capacity, np.uint32)
    cdef Read read
    parts, total = [], 0
    while not parts or position < file.c.size:
        # Each part is a new read, which forgets the bytes that a store gave for the one before.
        read, count = Read(), 0
        while not count and read.is_due(file, total):
            with nogil:
                read.end(fio_scan_tfrecord(&file.c, &position, capacity, int64s(offsets),
                                           int64s(sizes), <uint32_t *>checksums.data, &count))
            total += count
            if read.status == FIO_BAD_HEADER:
                raise corrupt(file.name, "the frame's length does not match its checksum", total)
        parts.append([column[:count].copy() for column in (offsets, sizes, checksums)])
    return tuple([np.concatenate(column) for column in zip(*parts)])


# TensorFlow's Example, laid out as protobuf's own writers do it. All else is left to protobuf.

cdef enum:  # the first byte of a field that has a size
    FIRST_FIELD = 0x0A
    SECOND_FIELD = 0x12
    THIRD_FIELD = 0x1A


cdef inline bint take_field(Unread *message, uint8_t tag, Unread *body) noexcept:
    cdef int64_t nbytes
    cdef const uint8_t *end = message.next + message.nbytes
    if not message.nbytes or message.next[0] != tag:
        return False
    cdef const uint8_t *start = fio_get_varint(message.next + 1, end, &nbytes)
    if start == NULL or start - message.next > 6 or nbytes > min(end - start, 0x7FFFFFF0):
        return False
    body[0], message[0] = Unread(start, nbytes), Unread(start + nbytes, end - start - nbytes)
    return True


cdef inline bint take_last_field(Unread *message, uint8_t tag, Unread *body) noexcept:
    return take_field(message, tag, body) and not message.nbytes


cdef varints_of(Unread packed):
    cdef const uint8_t *at = packed.next
    cdef int64_t count = 0, k
    cdef uint64_t value, word, last_bytes
    cdef int shift
    for k in range(<int64_t>packed.nbytes):
        count += at[k] < 0x80
    if packed.nbytes and at[packed.nbytes - 1] >= 0x80:
        return None
    cdef cnp.ndarray array = new_int64s(count)
    cdef int64_t *out = int64s(array)
    for k in range(count):
        if count - k >= 4:  # Up to four bytes as one word: a branch on the size is unpredictable.
            word = 0
            memcpy(&word, at, 4)
            last_bytes = ~word & 0x80808080ULL
            if last_bytes:
                word &= last_bytes ^ (last_bytes - 1)
                out[k] = (word & 0x7F | word >> 1 & 0x3F80 | word >> 2 & 0x1FC000
                          | word >> 3 & 0xFE00000)
                at += (__builtin_ctzll(last_bytes) + 1) >> 3
                continue
        value = shift = 0
        while at[0] >= 0x80 and shift < 63:
            value |= <uint64_t>(at[0] & 0x7F) << shift
            at, shift = at + 1, shift + 7
        if shift == 63 and at[0] > 1:
            return None
        out[k] = value | <uint64_t>at[0] << shift
        at += 1
    return array


cdef feature_of(Unread feature):
    cdef Unread values, item = Unread(NULL, 0)
    cdef uint8_t tag = feature.next[0] if feature.nbytes else 0
    cdef int64_t count
    cdef list strings
    if tag not in (FIRST_FIELD, SECOND_FIELD, THIRD_FIELD):
        return None
    if not take_last_field(&feature, tag, &values):
        return None
    if tag == FIRST_FIELD:
        strings = []
        while take_field(&values, FIRST_FIELD, &item):
            strings.append(PyBytes_FromStringAndSize(<const char *>item.next, item.nbytes))
        return None if values.nbytes else strings
    item.next = values.next
    if values.nbytes and not take_last_field(&values, FIRST_FIELD, &item):
        return None
    if tag == THIRD_FIELD:
        return varints_of(item)
    if item.nbytes % 4:
        return None
    count = item.nbytes // 4
    cdef cnp.ndarray floats = new_array(FLOAT32, 1, &count)
    memcpy(cnp.PyArray_DATA(floats), item.next, item.nbytes)
    return floats


def usual_example(bytes data not None) -> dict[str, Any] | None:
    """A TensorFlow Example's features, or None if it is damaged or laid out unusually."""
    cdef Unread example = Unread(bytes_at(data), len(data)), entries, entry, key, feature
    cdef dict features = {}
    if not take_last_field(&example, FIRST_FIELD, &entries):
        return None
    while take_field(&entries, FIRST_FIELD, &entry):
        if not (take_field(&entry, FIRST_FIELD, &key)
                and take_last_field(&entry, SECOND_FIELD, &feature)):
            return None
        if (value := feature_of(feature)) is None:
            return None
        try:
            features[name_at(key.next, key.nbytes, "strict")] = value
        except UnicodeDecodeError:
            return None
    return None if entries.nbytes else features
