/*
 * The frames and the index of a .fio file, as docs/format.md describes them.
 *
 * A record costs two cache misses, one after the other: its index entry, then its header. Each is
 * therefore asked for in a pass over the whole batch, so that the misses overlap. Under pread an
 * entry would cost a system call of its own, so those that were read are kept in frames.known.
 */
#include "frame_header.h"
#include "io/fetched.h"

#define FIRST_CAPACITY_BITS 6
#define SMALL_FRAME_NBYTES 8192 /* pread takes a frame up to this size whole, else its header */
#define HEADER_GUESS_NBYTES 512
#define SHORT_HEADER_NBYTES 48
#define HINTED_FRAME_NBYTES 16384
#define AHEAD_HEADERS 16
#define ENTRIES_AT_ONCE 512 /* a power of two, as each extent's capacity is */

FIO_INLINE fio_index_entry entry_of(uint64_t number)
{
    /* Four extents per doubling: the number's top three bits pick the extent. */
    uint64_t bits = (uint64_t)(61 - __builtin_clzll(number | 4u << FIRST_CAPACITY_BITS));
    uint64_t capacity = 1ull << bits;
    return (fio_index_entry){4 * (bits - FIRST_CAPACITY_BITS) + (number >> bits),
                             number & (capacity - 1), capacity};
}

fio_index_entry fio_index_entry_of(uint64_t number) { return entry_of(number); }

/* `frame` holds the frame's first `have_nbytes`, its whole checked header among them. */
FIO_INLINE fio_status parse_fields(fio_request *request, fio_row *row, const fio_layout *layout,
                                   const uint8_t *frame, uint64_t have_nbytes,
                                   fio_frame_header header)
{
    fio_file *file = row->segment->file;
    size_t spans_nbytes = layout->n_fields * sizeof(fio_span);
    fio_span *spans = fio_allocate(request, spans_nbytes + layout->n_dims * sizeof(int64_t));
    if (!spans)
        return FIO_NO_MEMORY;
    int64_t *dims = (int64_t *)((uint8_t *)spans + spans_nbytes);
    const uint8_t *at = header.entries, *end = frame + header.nbytes;
    uint64_t offset = row->offset + header.nbytes;
    uint32_t check = row->shard->verify ? FIO_SPAN_CHECK : 0;
    if (header.flags & ~FIO_FRAME_COMPRESSED)
        return FIO_BAD_HEADER;

    for (uint32_t f = 0; f < layout->n_fields; f++) {
        fio_span *span = &spans[f];
        if (!(at = get_entry(at, end, header.flags, &layout->fields[f], dims, span)))
            return FIO_BAD_HEADER;
        if (span->nbytes > file->size - offset)
            return FIO_OUT_OF_BOUNDS;
        request->compressed |= span->flags != 0;
        span->flags |= check;
        span->offset = offset;
        offset += span->nbytes;
        if (!file->map && offset - row->offset <= have_nbytes) {
            span->data = frame + (span->offset - row->offset);
        } else {
            span->data = file->map ? file->map + span->offset : NULL;
            span->file = file;
        }
        if (request->cold && offset <= row->end)
            span->flags |= FIO_SPAN_HINTED;
        dims += layout->fields[f].rank;
    }
    if (at != end)
        return FIO_BAD_HEADER;
    row->spans = spans;
    row->end = offset;
    return FIO_OK;
}

fio_status fio_parse_inline_frame(fio_request *request, fio_row *row, const fio_layout *layout)
{
    const fio_frame_header *header = row->header;
    const uint8_t *frame = header->text - 4 - FIO_FRAME_FIXED_NBYTES;
    return parse_fields(request, row, layout, frame, header->nbytes, *header);
}

static fio_status read_frame(fio_request *request, const fio_row *row, uint64_t nbytes,
                             const uint8_t **frame)
{
    uint8_t *copy = fio_allocate(request, nbytes);
    *frame = copy;
    return copy ? fio_file_copy(row->segment->file, row->offset, nbytes, copy) : FIO_NO_MEMORY;
}

static fio_status keep_inline_header(fio_request *request, fio_row *row, uint32_t nbytes)
{
    if (nbytes > FIO_FRAME_MAX_HEADER_NBYTES)
        return FIO_BAD_HEADER;
    const uint8_t *frame;
    TRY(read_frame(request, row, nbytes, &frame));
    fio_frame_header *header = fio_allocate(request, sizeof *header);
    if (!header)
        return FIO_NO_MEMORY;
    if (load_u32(frame) != check_of(frame, nbytes, row->segment->frames.salt, row->number)
        || fio_parse_frame_header(frame, nbytes, header) != FIO_OK || !header->text)
        return FIO_BAD_HEADER;
    row->header = header;
    return FIO_OK;
}

FIO_INLINE fio_status parse_frame(fio_request *request, fio_row *row)
{
    const fio_segment *segment = row->segment;
    const fio_file *file = segment->file;
    uint64_t left_nbytes = file->size - row->offset, have_nbytes = left_nbytes;
    const uint8_t *frame;
    uint8_t short_header[SHORT_HEADER_NBYTES];
    if (file->map) {
        frame = file->map + row->offset;
    } else if (left_nbytes >= sizeof short_header
               && fio_try_fetched(file, row->offset, sizeof short_header, short_header)) {
        frame = short_header;
        have_nbytes = 0; /* so that no span points into it */
    } else {
        uint64_t guess = row->end - row->offset;
        if (guess < FIO_FRAME_FIXED_NBYTES || guess > SMALL_FRAME_NBYTES)
            guess = HEADER_GUESS_NBYTES;
        TRY(read_frame(request, row, have_nbytes = min_u64(guess, left_nbytes), &frame));
    }
    fio_frame_header header = fixed_header(frame);
    uint32_t nbytes = header.nbytes, schema = header.schema;
    if (nbytes < FIO_FRAME_FIXED_NBYTES || nbytes > left_nbytes)
        return FIO_BAD_HEADER;
    if (UNLIKELY(schema >= segment->n_layouts))
        return schema == FIO_FRAME_INLINE_SCHEMA ? keep_inline_header(request, row, nbytes)
                                                 : FIO_BAD_HEADER;
    const fio_layout *layout = segment->layouts[schema];
    uint64_t n_numbers = (uint64_t)layout->n_dims + layout->n_fields;
    if (nbytes > FIO_FRAME_FIXED_NBYTES + (FIO_MAX_VARINT_NBYTES + 4) * n_numbers)
        return FIO_BAD_HEADER;
    if (nbytes > (frame == short_header ? sizeof short_header : have_nbytes)) {
        TRY(read_frame(request, row, have_nbytes = nbytes, &frame));
        header.entries = frame + FIO_FRAME_FIXED_NBYTES;
    }
    /* The check covers the record's number, so it vouches for the index entry too. */
    if (load_u32(frame) != check_of(frame, nbytes, segment->frames.salt, row->number))
        return FIO_BAD_HEADER;
    TRY(parse_fields(request, row, layout, frame, have_nbytes, header));
    fio_set_layout(row, schema);
    return FIO_OK;
}

/* Leaves the place of the index entry in row.offset, and in row.end its size: 16 bytes if the next
 * record's entry follows it, 8 if not, and 0 if row.offset is already that of the frame. */
FIO_INLINE fio_status find_entry(fio_row *row)
{
    const fio_segment *segment = row->segment;
    if (UNLIKELY(row->renumbered)) { /* by an earlier call, which lacked bytes */
        row->end = 0;
        return FIO_OK;
    }
    if (row->number >= segment->frames.indexed) {
        row->renumbered = segment->frames.numbers != NULL;
        uint64_t k = row->number - segment->frames.indexed;
        row->offset = (uint64_t)segment->frames.tail[k];
        row->number = segment->frames.numbers ? (uint64_t)segment->frames.numbers[k] : row->number;
        row->end = 0;
        return FIO_OK;
    }
    fio_index_entry entry = entry_of(row->number);
    row->offset = (uint64_t)segment->frames.extents[entry.extent] + 8 * entry.place;
    row->end =
        entry.place + 1 < entry.capacity && row->number + 1 < segment->frames.indexed ? 16 : 8;
    return fio_within(segment->file, row->offset, row->end) ? FIO_OK : FIO_OUT_OF_BOUNDS;
}

/* Threads may fill in the same entries at once, with the same values. */
FIO_INLINE uint64_t known_entry(const fio_row *row, uint64_t ahead)
{
    const uint64_t *known = row->segment->frames.known;
    return known && row->end ? __atomic_load_n(&known[row->number + ahead], __ATOMIC_RELAXED) : 0;
}

/* Keeps the entries around the row's, so that their records will each cost one pread. */
static fio_status learn_entries(const fio_row *row)
{
    const fio_segment *segment = row->segment;
    fio_index_entry entry = entry_of(row->number);
    uint64_t before = entry.place % ENTRIES_AT_ONCE, entries[ENTRIES_AT_ONCE + 1];
    uint64_t left = min_u64(entry.capacity - entry.place, segment->frames.indexed - row->number);
    uint64_t count = min_u64(before + left, ENTRIES_AT_ONCE + 1), offset = row->offset - 8 * before;
    if (!fio_within(segment->file, offset, 8 * count))
        return FIO_OK; /* The row's own entry may still be there. */
    TRY(fio_file_copy(segment->file, offset, 8 * count, entries));
    uint64_t *known = segment->frames.known + (row->number - before);
    for (uint64_t k = 0; k < count; k++)
        __atomic_store_n(&known[k], entries[k], __ATOMIC_RELAXED);
    return FIO_OK;
}

/* Leaves the frame's place in row.offset. If `with_end`, row.end is a guess at where it ends. */
FIO_INLINE fio_status follow_entry(fio_row *row, bool with_end)
{
    fio_file *file = row->segment->file;
    uint64_t entries[2] = {row->offset, 0};
    if (file->map && !with_end && row->end) {
        entries[0] = load_u64(file->map + row->offset);
    } else if (row->end && !(row->end == 16 && fio_try_fetched(file, row->offset, 16, entries))) {
        if (row->segment->frames.known && !known_entry(row, 0))
            TRY(learn_entries(row));
        entries[1] = known_entry(row, 1);
        if (!(entries[0] = known_entry(row, 0)))
            TRY(fio_file_copy(file, row->offset, row->end, entries));
    }
    row->offset = entries[0];
    row->end = entries[1] > entries[0] ? entries[1] : entries[0] + HEADER_GUESS_NBYTES;
    return fio_within(file, row->offset, FIO_FRAME_FIXED_NBYTES) ? FIO_OK : FIO_BAD_HEADER;
}

FIO_INLINE void prefetch_header(const fio_row *row)
{
    const fio_segment *segment = row->segment;
    if (segment && segment->locator == FIO_FRAMES && segment->file->view) {
        __builtin_prefetch(segment->file->view + row->offset);
        __builtin_prefetch(segment->file->view + row->offset + 32);
        fio_prefetch_chunk(segment->file, row->offset);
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
        fio_file *file = row->segment->file;
        TRY(find_entry(row));
        if (cold && !known_entry(row, 0))
            fio_hint(&hints, file, row->offset, row->end);
        else if (row->segment->frames.known && row->end)
            __builtin_prefetch(&row->segment->frames.known[row->number]);
        else if (file->view && row->end)
            __builtin_prefetch(file->view + row->offset);
    }
    fio_hints_flush(&hints);
    FOR_FRAMES(row) {
        fio_file *file = row->segment->file;
        TRY(follow_entry(row, cold));
        if (cold) {
            if (row->end - row->offset > HINTED_FRAME_NBYTES)
                row->end = row->offset + HEADER_GUESS_NBYTES;
            fio_hint(&hints, file, row->offset, row->end - row->offset);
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
