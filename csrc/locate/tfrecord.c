/* Finds the frames of a TFRecord file: u64 length, its masked CRC, data, the data's masked CRC. */
#include "internal.h"

#define HEAD_NBYTES 12
#define TAIL_NBYTES 4

typedef struct {
    fio_file *file;
    uint64_t *position;
    size_t capacity, *count;
    int64_t *offsets, *sizes;
    uint32_t *checksums;
} scan_call;

static uint32_t unmask(uint32_t masked)
{
    uint32_t rotated = masked - 0xA282EAD8u;
    return rotated << 15 | rotated >> 17;
}

static fio_status scan(void *argument)
{
    scan_call *call = argument;
    fio_file *file = call->file;
    /* One read takes a frame's tail and the next one's head. */
    uint8_t joint[TAIL_NBYTES + HEAD_NBYTES], *head = joint + TAIL_NBYTES;
    uint64_t at = *call->position;
    if (at < file->size)
        TRY(fio_file_copy(file, at, min_u64(HEAD_NBYTES, file->size - at), head));
    for (size_t k = 0; at < file->size && k < call->capacity; k++) {
        if (!fio_within(file, at, HEAD_NBYTES + TAIL_NBYTES))
            return FIO_OUT_OF_BOUNDS;
        if (fio_crc32c(0, head, 8) != unmask(load_u32(head + 8)))
            return FIO_BAD_HEADER;
        uint64_t nbytes = load_u64(head), tail = at + HEAD_NBYTES + nbytes;
        if (!fio_within(file, at + HEAD_NBYTES + TAIL_NBYTES, nbytes))
            return FIO_OUT_OF_BOUNDS;
        TRY(fio_file_copy(file, tail, min_u64(sizeof joint, file->size - tail), joint));
        call->offsets[k] = (int64_t)(at + HEAD_NBYTES);
        call->sizes[k] = (int64_t)nbytes;
        call->checksums[k] = unmask(load_u32(joint));
        *call->position = at = tail + TAIL_NBYTES;
        *(volatile size_t *)call->count = k + 1;
    }
    return fio_file_intact(file);
}

fio_status fio_scan_tfrecord(fio_file *file, uint64_t *position, size_t capacity, int64_t *offsets,
                             int64_t *sizes, uint32_t *checksums, size_t *count)
{
    *count = 0;
    return fio_guarded(scan,
                       &(scan_call){file, position, capacity, count, offsets, sizes, checksums});
}
