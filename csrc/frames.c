/*
 * The frames and the index of a .fio file, as docs/format.md describes them.
 *
 * A record costs two cache misses, one after the other: its index entry, then its header. Each is
 * therefore asked for in a pass over the whole batch, so that the misses overlap.
 */
#include "internal.h"

#define FIRST_CAPACITY_BITS 6
#define SMALL_FRAME_NBYTES 8192 /* read in one piece, wanted or not; past this, the header alone */
#define HEADER_GUESS_NBYTES 512
#define HINTED_FRAME_NBYTES 16384
#define AHEAD_HEADERS 16

FIO_INLINE fio_index_slot slot_of(uint64_t number)
{
    /* Four extents per doubling: the number's top three bits pick the extent. */
    uint64_t bits = (uint64_t)(61 - __builtin_clzll(number | 4u << FIRST_CAPACITY_BITS));
    uint64_t capacity = 1ull << bits;
    return (fio_index_slot){4 * (bits - FIRST_CAPACITY_BITS) + (number >> bits),
                            number & (capacity - 1), capacity};
}

fio_index_slot fio_index_slot_of(uint64_t number) { return slot_of(number); }

uint8_t *fio_put_varint(uint8_t *out, uint64_t value)
{
    for (; value >= 128; value >>= 7)
        *out++ = (uint8_t)(value | 128);
    *out = (uint8_t)value;
    return out + 1;
}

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

void fio_seal_frame(uint8_t *header, uint32_t header_nbytes, uint32_t salt, uint64_t number)
{
    uint32_t check = check_of(header, header_nbytes, salt, number);
    memcpy(header, &check, sizeof check);
}

/* `frame` holds the frame's first `have_nbytes`, its whole checked header among them. */
FIO_INLINE fio_status parse_fields(fio_request *request, fio_row *row, const fio_layout *layout,
                                   const uint8_t *frame, uint64_t have_nbytes, uint64_t entries,
                                   uint32_t header_nbytes)
{
    fio_source *source = row->segment->source;
    size_t spans_nbytes = layout->n_fields * sizeof(fio_span);
    fio_span *spans = fio_allocate(request, spans_nbytes + layout->n_dims * sizeof(int64_t));
    if (!spans)
        return FIO_NO_MEMORY;
    int64_t *dims = (int64_t *)((uint8_t *)spans + spans_nbytes);
    const uint8_t *at = frame + entries, *end = frame + header_nbytes;
    uint8_t flags = frame[10];
    uint64_t offset = row->offset + header_nbytes;
    if (flags & ~FIO_FRAME_PACKED)
        return FIO_BAD_HEADER;

    for (uint32_t slot = 0; slot < layout->n_fields; slot++) {
        const fio_field *field = &layout->fields[slot];
        int64_t packed_nbytes = 0;
        uint64_t nbytes;
        for (uint32_t axis = 0; axis < field->rank; axis++)
            if (!(at = get_varint(at, end, &dims[axis])))
                return FIO_BAD_HEADER;
        if (flags && !(at = get_varint(at, end, &packed_nbytes)))
            return FIO_BAD_HEADER;
        if (end - at < 4 || !fio_product(field->item_nbytes, dims, field->rank, &nbytes))
            return FIO_BAD_HEADER;
        nbytes = packed_nbytes ? (uint64_t)packed_nbytes : nbytes;
        if (nbytes > source->size - offset)
            return FIO_OUT_OF_BOUNDS;

        fio_span *span = &spans[slot];
        *span = fio_span_at(source, offset, nbytes, dims);
        span->crc = load_u32(at);
        span->flags = (row->verify ? FIO_SPAN_CHECK : 0) | (packed_nbytes ? FIO_SPAN_PACKED : 0);
        request->packed |= packed_nbytes != 0;
        if (!source->map && offset + nbytes - row->offset <= have_nbytes) {
            span->data = frame + (offset - row->offset);
            span->source = NULL;
        }
        if (request->cold && offset + nbytes <= row->end)
            span->flags |= FIO_SPAN_HINTED;
        at += 4;
        dims += field->rank;
        offset += nbytes;
    }
    if (at != end)
        return FIO_BAD_HEADER;
    row->layout = layout;
    row->spans = spans;
    row->end = offset;
    return FIO_OK;
}

fio_status fio_parse_inline_frame(fio_request *request, fio_row *row, const fio_layout *layout)
{
    uint32_t header_nbytes = load_u32(row->header + 4);
    uint64_t entries = FIO_FRAME_FIXED_NBYTES + 4 + load_u32(row->header + FIO_FRAME_FIXED_NBYTES);
    return parse_fields(request, row, layout, row->header, header_nbytes, entries, header_nbytes);
}

static fio_status read_frame(fio_request *request, const fio_row *row, uint64_t nbytes,
                             const uint8_t **frame)
{
    uint8_t *copy = fio_allocate(request, nbytes);
    *frame = copy;
    return copy ? fio_source_copy(row->segment->source, row->offset, nbytes, copy) : FIO_NO_MEMORY;
}

static fio_status keep_inline_header(fio_request *request, fio_row *row, uint32_t nbytes)
{
    if (nbytes < FIO_FRAME_FIXED_NBYTES + 4 || nbytes > FIO_FRAME_MAX_HEADER_NBYTES)
        return FIO_BAD_HEADER;
    const uint8_t *header;
    TRY(read_frame(request, row, nbytes, &header));
    if (load_u32(header) != check_of(header, nbytes, row->segment->salt, row->number)
        || load_u32(header + 4) != nbytes
        || load_u32(header + FIO_FRAME_FIXED_NBYTES) > nbytes - FIO_FRAME_FIXED_NBYTES - 4)
        return FIO_BAD_HEADER;
    row->header = header;
    return FIO_OK;
}

FIO_INLINE fio_status parse_frame(fio_request *request, fio_row *row)
{
    const fio_segment *segment = row->segment;
    const fio_source *source = segment->source;
    uint64_t left_nbytes = source->size - row->offset, have_nbytes = left_nbytes;
    const uint8_t *frame;
    if (source->map) {
        frame = source->map + row->offset;
    } else {
        uint64_t guess = row->end - row->offset;
        if (guess < FIO_FRAME_FIXED_NBYTES || guess > SMALL_FRAME_NBYTES)
            guess = HEADER_GUESS_NBYTES;
        TRY(read_frame(request, row, have_nbytes = min_u64(guess, left_nbytes), &frame));
    }
    uint32_t nbytes = load_u32(frame + 4), schema = load_u16(frame + 8);
    if (nbytes < FIO_FRAME_FIXED_NBYTES || nbytes > left_nbytes)
        return FIO_BAD_HEADER;
    if (UNLIKELY(schema >= segment->n_layouts))
        return schema == FIO_FRAME_INLINE_SCHEMA ? keep_inline_header(request, row, nbytes)
                                                 : FIO_BAD_HEADER;
    const fio_layout *layout = segment->layouts[schema];
    uint64_t n_numbers = (uint64_t)layout->n_dims + layout->n_fields;
    if (nbytes > FIO_FRAME_FIXED_NBYTES + (FIO_MAX_VARINT_NBYTES + 4) * n_numbers)
        return FIO_BAD_HEADER;
    if (nbytes > have_nbytes)
        TRY(read_frame(request, row, have_nbytes = nbytes, &frame));
    /* The check covers the record's number, so it vouches for the index entry too. */
    if (load_u32(frame) != check_of(frame, nbytes, segment->salt, row->number))
        return FIO_BAD_HEADER;
    return parse_fields(request, row, layout, frame, have_nbytes, FIO_FRAME_FIXED_NBYTES, nbytes);
}

/* Leaves the place of the index entry in row.offset, and in row.end its size: 16 bytes if the next
 * record's entry follows it, 8 if not, and 0 if row.offset is already that of the frame. */
FIO_INLINE fio_status find_entry(fio_row *row)
{
    const fio_segment *segment = row->segment;
    if (row->number >= segment->indexed) {
        uint64_t k = row->number - segment->indexed;
        row->offset = (uint64_t)segment->offsets[k];
        row->number = segment->numbers ? (uint64_t)segment->numbers[k] : row->number;
        row->end = 0;
        return FIO_OK;
    }
    fio_index_slot slot = slot_of(row->number);
    row->offset = (uint64_t)segment->extents[slot.extent] + 8 * slot.place;
    row->end = slot.place + 1 < slot.capacity && row->number + 1 < segment->indexed ? 16 : 8;
    return fio_within(segment->source, row->offset, row->end) ? FIO_OK : FIO_OUT_OF_BOUNDS;
}

/* Leaves the frame's place in row.offset. If `with_end`, row.end is a guess at where it ends. */
FIO_INLINE fio_status follow_entry(fio_row *row, bool with_end)
{
    fio_source *source = row->segment->source;
    uint64_t entries[2] = {row->offset, 0};
    if (source->map && !with_end && row->end)
        entries[0] = load_u64(source->map + row->offset);
    else if (row->end)
        TRY(fio_source_copy(source, row->offset, row->end, entries));
    row->offset = entries[0];
    row->end = entries[1] > entries[0] ? entries[1] : entries[0] + HEADER_GUESS_NBYTES;
    return fio_within(source, row->offset, FIO_FRAME_FIXED_NBYTES) ? FIO_OK : FIO_BAD_HEADER;
}

FIO_INLINE void prefetch_header(const fio_row *row)
{
    const fio_segment *segment = row->segment;
    if (segment && segment->locator == FIO_FRAMES && segment->source->map) {
        __builtin_prefetch(segment->source->map + row->offset);
        __builtin_prefetch(segment->source->map + row->offset + 32);
    }
}

#define FOR_FRAMES(row) \
    for (fio_row *row = request->rows; row < request->rows + request->n_rows; row++) \
        if (row->segment && row->segment->locator == FIO_FRAMES \
            && (fio_at_row(request, (size_t)(row - request->rows)), true))

fio_status fio_locate_frames(fio_request *request)
{
    fio_hints hints = fio_hints_for(request);
    bool cold = request->cold;
    FOR_FRAMES(row) {
        fio_source *source = row->segment->source;
        TRY(find_entry(row));
        if (cold)
            fio_hint(&hints, source, row->offset, row->end);
        else if (source->map && row->end)
            __builtin_prefetch(source->map + row->offset);
    }
    fio_hints_flush(&hints);
    FOR_FRAMES(row) {
        fio_source *source = row->segment->source;
        TRY(follow_entry(row, cold));
        if (cold) {
            if (row->end - row->offset > HINTED_FRAME_NBYTES)
                row->end = row->offset + HEADER_GUESS_NBYTES;
            fio_hint(&hints, source, row->offset, row->end - row->offset);
        } else {
            prefetch_header(row);
        }
    }
    fio_hints_flush(&hints);
    FOR_FRAMES(row) {
        /* Again, since a prefetch is dropped if its page was not yet mapped. */
        if (request->rows + request->n_rows - row > AHEAD_HEADERS)
            prefetch_header(row + AHEAD_HEADERS);
        TRY(parse_frame(request, row));
    }
    return FIO_OK;
}
