/* The headers of .fio frames that are in ordinary memory. */
#include "frame_header.h"

uint8_t *fio_put_varint(uint8_t *out, uint64_t value)
{
    for (; value >= 128; value >>= 7)
        *out++ = (uint8_t)(value | 128);
    *out = (uint8_t)value;
    return out + 1;
}

const uint8_t *fio_get_varint(const uint8_t *at, const uint8_t *end, int64_t *out)
{
    return get_varint(at, end, out);
}

void fio_seal_frame(uint8_t *header, uint32_t header_nbytes, uint32_t salt, uint64_t number)
{
    uint32_t check = check_of(header, header_nbytes, salt, number);
    memcpy(header, &check, sizeof check);
}

fio_status fio_parse_frame_header(const uint8_t *frame, uint64_t nbytes, fio_frame_header *header)
{
    if (nbytes < FIO_FRAME_FIXED_NBYTES)
        return FIO_OUT_OF_BOUNDS;
    *header = fixed_header(frame);
    if (header->nbytes > nbytes)
        return FIO_OUT_OF_BOUNDS;
    if (header->nbytes < FIO_FRAME_FIXED_NBYTES || header->flags & ~FIO_FRAME_COMPRESSED)
        return FIO_BAD_HEADER;
    if (header->schema != FIO_FRAME_INLINE_SCHEMA)
        return FIO_OK;
    uint32_t left_nbytes = header->nbytes - FIO_FRAME_FIXED_NBYTES;
    if (left_nbytes < 4 || (header->text_nbytes = load_u32(header->entries)) > left_nbytes - 4)
        return FIO_BAD_HEADER;
    header->text = header->entries + 4;
    header->entries = header->text + header->text_nbytes;
    return FIO_OK;
}

fio_status fio_parse_frame_fields(const uint8_t *frame, uint64_t nbytes, const fio_layout *layout,
                                  fio_span *spans, int64_t *dims)
{
    fio_frame_header header;
    TRY(fio_parse_frame_header(frame, nbytes, &header));
    const uint8_t *at = header.entries, *end = frame + header.nbytes;
    uint64_t offset = header.nbytes;
    for (uint32_t f = 0; f < layout->n_fields; f++) {
        if (!(at = get_entry(at, end, header.flags, &layout->fields[f], dims, &spans[f])))
            return FIO_BAD_HEADER;
        if (spans[f].nbytes > nbytes - offset)
            return FIO_OUT_OF_BOUNDS;
        spans[f].data = frame + offset;
        offset += spans[f].nbytes;
        dims += layout->fields[f].rank;
    }
    return at == end ? FIO_OK : FIO_BAD_HEADER;
}
