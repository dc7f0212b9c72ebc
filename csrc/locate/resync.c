/* Finds the way back to the frames of a .fio file after a stretch of damage. */
#include "frame_header.h"

#define WINDOW_NBYTES 16384
#define INLINE_START "{\"form\":"
/* All that `could_be_header` looks at. */
#define PEEK_NBYTES (FIO_FRAME_FIXED_NBYTES + 4 + sizeof INLINE_START - 1)

/* This runs at every byte, and must turn nearly all of them down without a checksum. */
FIO_INLINE bool could_be_header(const fio_segment *segment, const uint8_t *at)
{
    fio_frame_header header = fixed_header(at);
    uint32_t nbytes = header.nbytes, schema = header.schema;
    if ((header.flags & ~FIO_FRAME_COMPRESSED) | (nbytes < FIO_FRAME_FIXED_NBYTES)
        | (nbytes > FIO_FRAME_MAX_HEADER_NBYTES))
        return false;
    if (schema == FIO_FRAME_INLINE_SCHEMA)
        return !memcmp(at + FIO_FRAME_FIXED_NBYTES + 4, INLINE_START, sizeof INLINE_START - 1);
    if (schema >= segment->n_layouts)
        return false;
    const fio_layout *layout = segment->layouts[schema];
    uint64_t n_varints = (uint64_t)layout->n_dims + (header.flags ? layout->n_fields : 0);
    uint64_t others = FIO_FRAME_FIXED_NBYTES + 4 * (uint64_t)layout->n_fields;
    return nbytes >= others + n_varints && nbytes <= others + FIO_MAX_VARINT_NBYTES * n_varints;
}

static fio_status crc_of_range(fio_file *file, uint64_t offset, uint64_t nbytes, uint32_t *crc)
{
    uint8_t piece[WINDOW_NBYTES];
    for (uint64_t step; nbytes; offset += step, nbytes -= step) {
        TRY(fio_file_read(file, offset, step = min_u64(nbytes, sizeof piece), piece));
        *crc = fio_crc32c(*crc, piece, step);
    }
    return FIO_OK;
}

fio_status fio_find_frame(const fio_segment *segment, uint64_t *offset, uint64_t stop,
                          uint64_t *number, uint64_t n_numbers)
{
    fio_file *file = segment->file;
    uint8_t window[WINDOW_NBYTES + PEEK_NBYTES];
    for (uint64_t start = *offset; start < min_u64(stop, file->size); start += WINDOW_NBYTES) {
        uint64_t left_nbytes = file->size - start, have = min_u64(left_nbytes, sizeof window);
        *offset = start; /* to go on from, after FIO_NEEDS_BYTES */
        TRY(fio_file_read(file, start, have, window));
        memset(window + have, 0, sizeof window - have);
        uint64_t places = min_u64(min_u64(stop - start, have), WINDOW_NBYTES);
        for (uint64_t k = 0; k < places; k++) {
            if (!could_be_header(segment, window + k))
                continue;
            uint32_t nbytes = fixed_header(window + k).nbytes, crc = segment->frames.salt;
            if (nbytes > left_nbytes - k)
                continue;
            if (k + nbytes <= have)
                crc = fio_crc32c(crc, window + k + 4, nbytes - 4);
            else
                TRY(crc_of_range(file, start + k + 4, nbytes - 4, &crc));
            /* The check holds only the low half of the number, so count on from the least. */
            uint32_t ahead = (load_u32(window + k) ^ crc) - (uint32_t)*number;
            if (ahead < n_numbers) {
                *offset = start + k;
                *number += ahead;
                return FIO_OK;
            }
        }
    }
    *offset = stop;
    return FIO_OK;
}
