/* The one reader of a .fio frame's header. It is inline, since locating a record runs through it.
 */
#ifndef FIO_FRAME_HEADER_H
#define FIO_FRAME_HEADER_H

#include "internal.h"

/* Returns the end of the number, or NULL if there is none before `end`. */
FIO_INLINE const uint8_t *get_varint(const uint8_t *at, const uint8_t *end, int64_t *out)
{
    /* Lengths straddle 128, so a branch between one byte and two would often be mispredicted. */
    if (end - at >= 2 && !(at[0] & at[1] & 128)) {
        int64_t more = at[0] >> 7;
        *out = (at[0] & 127) | (at[1] << 7 & -more);
        return at + 1 + more;
    }
    uint64_t value = 0;
    for (int k = 0; k < FIO_MAX_VARINT_NBYTES && at < end; k++) {
        value |= (uint64_t)(*at & 127) << 7 * k;
        if (*at++ < 128) {
            *out = (int64_t)value;
            return at;
        }
    }
    return NULL;
}

FIO_INLINE uint32_t check_of(const uint8_t *header, uint32_t nbytes, uint32_t salt, uint64_t number)
{
    return ~fio_active.crc(~salt, header + 4, nbytes - 4) ^ (uint32_t)number;
}

/* The first FIO_FRAME_FIXED_NBYTES of a frame, unchecked. */
FIO_INLINE fio_frame_header fixed_header(const uint8_t *frame)
{
    return (fio_frame_header){.nbytes = load_u32(frame + 4),
                              .schema = load_u16(frame + 8),
                              .flags = frame[10],
                              .entries = frame + FIO_FRAME_FIXED_NBYTES};
}

/* Reads one field's entry into `dims` and the span's size, checksum and FIO_SPAN_COMPRESSED.
 * Returns the next entry, or NULL if this one is malformed. */
FIO_INLINE const uint8_t *get_entry(const uint8_t *at, const uint8_t *end, uint8_t flags,
                                    const fio_field *field, int64_t *dims, fio_span *span)
{
    int64_t compressed_nbytes = 0;
    uint64_t nbytes;
    for (uint32_t axis = 0; axis < field->rank; axis++)
        if (!(at = get_varint(at, end, &dims[axis])))
            return NULL;
    if (flags && !(at = get_varint(at, end, &compressed_nbytes)))
        return NULL;
    if (end - at < 4 || !fio_product(field->item_nbytes, dims, field->rank, &nbytes))
        return NULL;
    *span = (fio_span){.nbytes = compressed_nbytes ? (uint64_t)compressed_nbytes : nbytes,
                       .dims = dims,
                       .crc = load_u32(at),
                       .flags = compressed_nbytes ? FIO_SPAN_COMPRESSED : 0};
    return at + 4;
}

#endif
