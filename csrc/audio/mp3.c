/*
 * MP3 is frames end to end, with no numbers. So a sample is found by counting frames, which leaves
 * marks to come back to. A tag in the first frame may give the count, and what to trim at each end.
 * Files that were joined are the "parts" of one clip, and each is trimmed by its own tag.
 */
#include "audio.h"
#include "batch/kept.h"

#include <inttypes.h>
#include <math.h>

#define DECODER_DELAY 529 /* samples */
#define MAX_FRAME_NBYTES 1441
#define RESERVOIR_NBYTES 511 /* how far into the frames before it a frame's data can start */
#define WARMING_SAMPLES 1152 /* before a frame, that its samples overlap and are filtered with */
#define PERIOD 8 /* frames of 576 samples, after which the decoder sums in the same order again */
#define MARKED_FRAMES 64          /* from one mark to the next */
#define LARGE_NBYTES (256u << 10) /* of a clip whose marks are worth keeping */
#define ID3V1_NBYTES 128

typedef struct {
    uint32_t rate, n_channels, kbits, n_samples, nbytes;
    uint32_t side_nbytes, data_at; /* of its side information, and where the rest starts */
} frame;

typedef struct {
    uint32_t n_frames, nbytes; /* 0 where it does not say; only the second counts the tag's frame */
    int64_t skip, trim;        /* samples at the start and at the end */
    bool is_present, is_constant, is_lame;
} tag;

static bool parse_frame(const uint8_t *data, uint64_t nbytes, frame *found)
{
    static const uint16_t kbits[2][16] = {
        {0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0},
        {0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0}};
    static const uint32_t rates[4] = {44100, 48000, 32000, 0};
    if (nbytes < 4 || data[0] != 0xFF || (data[1] & 0xE6) != 0xE2)
        return false;
    uint32_t version = data[1] >> 3 & 3;
    bool is_first = version == 3, is_mono = data[3] >> 6 == 3;
    found->rate = rates[data[2] >> 2 & 3] >> (is_first ? 0 : version == 2 ? 1 : 2);
    found->kbits = kbits[is_first][data[2] >> 4];
    if (version == 1 || !found->rate || !found->kbits)
        return false;
    found->n_channels = is_mono ? 1 : 2;
    found->n_samples = is_first ? 1152 : 576;
    found->nbytes = found->n_samples * 125 * found->kbits / found->rate + (data[2] >> 1 & 1);
    found->side_nbytes = is_first ? (is_mono ? 17 : 32) : (is_mono ? 9 : 17);
    found->data_at = (data[1] & 1 ? 4 : 6) + found->side_nbytes;
    return true;
}

static bool is_of(const fio_clip *clip, const frame *one)
{
    return one->rate == clip->rate && one->n_channels == clip->n_channels;
}

/* How far before this whole frame its data starts. */
static uint32_t reach_of(const uint8_t *data, const frame *one)
{
    const uint8_t *side = data + one->data_at - one->side_nbytes;
    return one->n_samples == 1152 ? (uint32_t)(side[0] << 1 | side[1] >> 7) : side[0];
}

/* Xing's tag, and LAME's after it, in a whole frame. */
static tag parse_tag(const uint8_t *data, const frame *one)
{
    const uint8_t *at = data + 4 + one->side_nbytes, *end = data + one->nbytes;
    if (end - at < 8 || (memcmp(at, "Xing", 4) && memcmp(at, "Info", 4)) || load_u32(at - 4))
        return (tag){0};
    tag found = {.is_present = true, .is_constant = *at == 'I'};
    uint32_t flags = load_be32(at + 4);
    uint64_t nbytes = 8 + (flags & 1) * 4 + (flags & 2) * 2 + (flags & 4) * 25 + (flags & 8) / 2;
    if (nbytes > (uint64_t)(end - at))
        return found;
    found.n_frames = flags & 1 ? load_be32(at + 8) : 0;
    found.nbytes = flags & 2 ? load_be32(at + 8 + (flags & 1) * 4) : 0;
    found.skip = found.n_frames ? DECODER_DELAY : 0;
    at += nbytes;
    if (found.n_frames && end - at >= 24 && *at) {
        found.is_lame = !memcmp(at, "LAME", 4) || !memcmp(at, "Lav", 3);
        found.skip += at[21] << 4 | at[22] >> 4;
        found.trim = max_i64(((at[22] & 15) << 8 | at[23]) - DECODER_DELAY, 0);
    }
    return found;
}

/* ---- Counting the frames */

typedef struct {
    fio_reading *reading;
    const uint8_t *data; /* from clip.start on */
    uint64_t nbytes, at;
    fio_mp3_mark *marks;
    size_t n_marks, capacity;
    int64_t n_samples; /* of the parts so far */
} walk;

static fio_status add_mark(walk *w, int64_t sample)
{
    if (w->n_marks == w->capacity) {
        w->capacity = 2 * w->capacity + 16;
        fio_mp3_mark *more = fio_allocate(w->reading->job->request, w->capacity * sizeof *more);
        if (!more)
            return FIO_NO_MEMORY;
        w->marks = w->n_marks ? memcpy(more, w->marks, w->n_marks * sizeof *more) : more;
    }
    w->marks[w->n_marks++] = (fio_mp3_mark){{w->reading->clip->start + w->at, sample}, 0};
    return FIO_OK;
}

/* It starts at a frame. *is_whole says whether its tag showed that this is its end. */
static fio_status walk_part(walk *w, bool *is_whole)
{
    const fio_clip *clip = w->reading->clip;
    uint64_t start = w->at;
    size_t first_mark = w->n_marks;
    int64_t count = 0;
    tag own = {0};
    for (frame one; parse_frame(w->data + w->at, w->nbytes - w->at, &one); w->at += one.nbytes) {
        const uint8_t *data = w->data + w->at;
        if (one.nbytes > w->nbytes - w->at)
            return CUT(w->reading, "it ends within an MP3 frame");
        if (!is_of(clip, &one))
            return UNSUPPORTED(w->reading,
                               "its rate or its channels change at byte %" PRIu64
                               ", as when unlike MP3 files are joined; convert it",
                               clip->start + w->at);
        tag found = parse_tag(data, &one);
        if (found.is_present && w->at == start) {
            own = found;
            continue;
        }
        /* A frame that reaches back is no new file's first, so the tag's count was stale. */
        if (found.is_present || (count && count == own.n_frames && !reach_of(data, &one)))
            break;
        if (count % MARKED_FRAMES == 0)
            TRY(add_mark(w, w->n_samples - own.skip + count * one.n_samples));
        count++;
    }
    /* Some writers count the tag's own frame. */
    *is_whole = own.n_frames
             && (count >= own.n_frames
                 || (count + 1 == own.n_frames && w->at - start >= own.nbytes && own.nbytes));
    if (own.n_frames && !*is_whole)
        return REJECT(w->reading, FIO_CLIP_DAMAGED,
                      "the clip is cut short or damaged: its MP3 frames end after %" PRId64
                      " of %u",
                      count, own.n_frames);
    int64_t end = w->n_samples - own.skip + count * clip->mp3.frame_samples;
    TRY(add_mark(w, end));
    w->n_samples = max_i64(w->n_samples, end - (count > own.n_frames ? 0 : own.trim));
    for (size_t k = first_mark; k < w->n_marks; k++)
        w->marks[k].stop = w->n_samples;
    return FIO_OK;
}

/* Three frames in a row are no accident. */
static bool starts_frames(const uint8_t *data, uint64_t nbytes)
{
    frame one;
    for (uint64_t k = 0, at = 0; k < 3; k++, at += one.nbytes)
        if (at > nbytes || !parse_frame(data + at, nbytes - at, &one))
            return false;
    return true;
}

/* Anything else between frames is damage that has taken frames away. */
static fio_status skip_notes(walk *w, bool may_be_anything)
{
    for (frame one; w->at < w->nbytes && !parse_frame(w->data + w->at, w->nbytes - w->at, &one);) {
        const uint8_t *data = w->data + w->at;
        uint64_t left = w->nbytes - w->at, skipped = fio_id3_nbytes(data, left);
        if (skipped > left)
            return CUT(w->reading, "it ends within an ID3 tag");
        may_be_anything |= skipped || STARTS_WITH(data, left, "TAG")
                        || STARTS_WITH(data, left, "APETAGEX")
                        || STARTS_WITH(data, left, "LYRICSBEGIN");
        if (!may_be_anything)
            return REJECT(w->reading, FIO_CLIP_DAMAGED,
                          "the clip is damaged or cut short: it has no MP3 frame at byte"
                          " %" PRIu64,
                          w->reading->clip->start + w->at);
        if (!skipped)
            while (skipped < left && !starts_frames(data + skipped, left - skipped))
                skipped++;
        w->at += skipped;
    }
    return FIO_OK;
}

static fio_status walk_parts(walk *w)
{
    TRY(fio_peek(w->reading, w->reading->clip->start, w->nbytes, &w->data));
    while (w->at < w->nbytes) {
        bool is_whole = false;
        TRY(walk_part(w, &is_whole));
        TRY(skip_notes(w, is_whole));
    }
    return FIO_OK;
}

/* Counts the frames, unless that was done for an earlier row. */
static fio_status find_marks(fio_reading *reading)
{
    fio_clip *clip = reading->clip;
    const fio_job *job = reading->job;
    const fio_span *span = fio_input_span(&job->request->rows[job->row], job->output);
    walk w = {.reading = reading, .nbytes = clip->stop - clip->start};
    bool is_kept = span->file && w.nbytes >= LARGE_NBYTES;
    fio_key key = is_kept ? fio_lasting_key(span) : (fio_key){0};
    size_t nbytes;
    const void *kept = is_kept ? fio_kept_borrow(&key, &nbytes) : NULL;
    if (kept) {
        if ((w.marks = fio_allocate(job->request, nbytes)))
            memcpy(w.marks, kept, nbytes);
        fio_kept_return();
        if (!w.marks)
            return FIO_NO_MEMORY;
        w.n_marks = nbytes / sizeof *w.marks;
    } else {
        TRY(walk_parts(&w));
        if (is_kept && w.n_marks)
            fio_keep(&key, w.marks, w.n_marks * sizeof *w.marks);
    }
    clip->mp3.marks = w.marks;
    clip->mp3.n_marks = w.n_marks;
    clip->mp3.is_walked = true;
    return FIO_OK;
}

/* ---- Decoding */

static fio_status no_frame(fio_reading *reading, uint64_t at)
{
    return DAMAGED(reading, "its MP3 frames are not as its tag says, at byte %" PRIu64, at);
}

/* A silent frame of the largest size, to end with the data that later frames reach back to. */
static uint64_t make_carrier(const uint8_t *like, const uint8_t *reservoir, uint8_t *out)
{
    frame one;
    memset(out, 0, MAX_FRAME_NBYTES);
    memcpy(out, (uint8_t[]){0xFF, like[1] | 1, 0xE0 | (like[2] & 0x0C), like[3] & 0xC0}, 4);
    parse_frame(out, 4, &one);
    uint32_t nbytes = one.n_samples == 1152 ? RESERVOIR_NBYTES : RESERVOIR_NBYTES / 2;
    memcpy(out + one.nbytes - nbytes, reservoir + RESERVOIR_NBYTES - nbytes, nbytes);
    return one.nbytes;
}

/* The samples are of one part, and `low` is a whole number of periods into that. */
static fio_status read_frames(fio_reading *reading, fio_place low, fio_place high, int64_t first,
                              int64_t stop, float *out)
{
    int64_t frame_samples = reading->clip->mp3.frame_samples;
    int64_t n_frames = (high.sample - low.sample) / frame_samples;
    int64_t begin = (first - low.sample - WARMING_SAMPLES) / frame_samples;
    int64_t period = PERIOD * 576 / frame_samples;
    begin = begin > period ? begin - (begin - 1) % period : 0; /* The carrier starts a period. */

    const uint8_t *data;
    uint8_t reservoir[2 * RESERVOIR_NBYTES] = {0}, carrier[MAX_FRAME_NBYTES];
    uint64_t nbytes = high.offset - low.offset, at = 0, begin_at = 0, n_held = 0;
    TRY(fio_peek(reading, low.offset, nbytes, &data));
    for (int64_t k = 0; k < n_frames; k++) {
        frame one;
        if (!parse_frame(data + at, nbytes - at, &one) || one.nbytes > nbytes - at
            || !is_of(reading->clip, &one))
            return no_frame(reading, low.offset + at);
        if (k == begin && reach_of(data + at, &one) <= n_held)
            begin_at = at;
        at += one.nbytes;
        if (k < begin) {
            uint64_t step = min_u64(one.nbytes - one.data_at, RESERVOIR_NBYTES);
            memcpy(reservoir + RESERVOIR_NBYTES, data + at - step, step);
            memmove(reservoir, reservoir + step, RESERVOIR_NBYTES);
            n_held += step;
        }
    }
    if (at != nbytes)
        return no_frame(reading, low.offset + at);

    /* libsndfile stops at a length that it guesses from the size, so the size must be ample. */
    fio_excerpt excerpt = {.head = carrier,
                           .head_nbytes = begin_at ? make_carrier(data, reservoir, carrier) : 0,
                           .body = data + begin_at,
                           .body_nbytes = nbytes - begin_at,
                           .zeros_nbytes = (uint64_t)(n_frames + 2) * MAX_FRAME_NBYTES};
    int64_t start = low.sample + (begin_at ? begin - 1 : 0) * frame_samples;
    return fio_decode_excerpt(reading, &excerpt, first - start, stop - first, out);
}

static double mean_nbytes(const fio_clip *clip, uint32_t kbits)
{
    return (double)clip->mp3.frame_samples * 125 * kbits / clip->rate;
}

/* At a constant bit rate, a frame is within a byte or two of where the mean size puts it. */
static fio_status guess_place(fio_reading *reading, int64_t number, fio_place *place,
                              bool *is_found)
{
    const fio_clip *clip = reading->clip;
    const fio_place *start = &clip->mp3.marks[0].place, *end = &clip->mp3.marks[1].place;
    int64_t sample = start->sample + number * clip->mp3.frame_samples;
    *is_found = number <= 0 || sample + 3 * clip->mp3.frame_samples >= end->sample;
    if (*is_found) {
        *place = number <= 0 ? *start : *end;
        return FIO_OK;
    }
    const uint8_t *data;
    double mean = mean_nbytes(clip, clip->mp3.constant_kbits);
    uint64_t from = start->offset + (uint64_t)(mean * (double)number) - 2;
    uint64_t nbytes = min_u64(end->offset - from, 3 * MAX_FRAME_NBYTES);
    TRY(fio_peek(reading, from, nbytes, &data));
    for (uint64_t k = 0; k < 5 && !*is_found; k++) {
        *is_found = starts_frames(data + k, nbytes - k);
        *place = (fio_place){from + k, sample};
    }
    return FIO_OK;
}

static fio_status read_mp3(fio_reading *reading, int64_t first, int64_t stop, float *out)
{
    fio_clip *clip = reading->clip;
    int64_t frame_samples = clip->mp3.frame_samples;
    /* Enough frames to fill the reservoir, even at the least bit rate. */
    int64_t least_nbytes = frame_samples == 1152 ? 96 - 38 : (int64_t)mean_nbytes(clip, 8) - 23;
    int64_t lead =
        WARMING_SAMPLES / frame_samples + 2 * PERIOD + RESERVOIR_NBYTES / least_nbytes + 1;
    if (!clip->mp3.is_walked && clip->mp3.constant_kbits) {
        int64_t origin = clip->mp3.marks[0].place.sample;
        int64_t number = ((first - origin) / frame_samples - lead) / PERIOD * PERIOD;
        fio_place low, high;
        bool has_low, has_high;
        TRY(guess_place(reading, number, &low, &has_low));
        TRY(guess_place(reading, (stop - origin) / frame_samples + 2, &high, &has_high));
        if (has_low && has_high)
            return read_frames(reading, low, high, first, stop, out);
    }
    if (!clip->mp3.is_walked && stop - first < clip->n_samples) {
        TRY(find_marks(reading));
        if (clip->mp3.marks[clip->mp3.n_marks - 1].stop != clip->n_samples)
            return no_frame(reading, clip->start);
    }
    for (const fio_mp3_mark *low = clip->mp3.marks, *high; first < stop; low = high) {
        while (low->stop <= first)
            low++;
        int64_t end = min_i64(stop, low->stop);
        while (low[1].place.sample <= first - lead * frame_samples)
            low++;
        for (high = low + 1; high->place.sample < end;)
            high++;
        TRY(read_frames(reading, low->place, high->place, first, end, out));
        out += end - first;
        first = end;
    }
    return FIO_OK;
}

/* LAME and FFmpeg count truly, so their tag is believed if the clip has just the bytes it says. */
static fio_status believe_tag(fio_reading *reading, const tag *own, uint32_t tag_nbytes)
{
    fio_clip *clip = reading->clip;
    uint64_t first = clip->start + tag_nbytes, end = clip->start + own->nbytes;
    const uint8_t *data;
    frame one;
    if (!own->is_lame || end > clip->stop || end < first + 4
        || own->n_frames > own->nbytes / (uint32_t)mean_nbytes(clip, 8))
        return FIO_OK;
    if (end < clip->stop) {
        TRY(fio_peek(reading, end, min_u64(clip->stop - end, 3), &data));
        if (clip->stop - end != ID3V1_NBYTES || memcmp(data, "TAG", 3))
            return FIO_OK;
    }
    TRY(fio_peek(reading, first, 4, &data));
    if (own->is_constant && parse_frame(data, 4, &one)
        && fabs(mean_nbytes(clip, one.kbits) * own->n_frames - (double)(end - first)) <= 2)
        clip->mp3.constant_kbits = one.kbits;
    fio_mp3_mark *marks = fio_allocate(reading->job->request, 2 * sizeof *marks);
    if (!marks)
        return FIO_NO_MEMORY;
    int64_t last = (int64_t)own->n_frames * clip->mp3.frame_samples - own->skip;
    marks[0] = (fio_mp3_mark){{first, -own->skip}, last - own->trim};
    marks[1] = (fio_mp3_mark){{end, last}, last - own->trim};
    clip->mp3.marks = marks;
    clip->mp3.n_marks = 2;
    return FIO_OK;
}

fio_status fio_parse_mp3(fio_reading *reading, uint64_t start, uint64_t stop)
{
    fio_clip *clip = reading->clip;
    const uint8_t *data;
    frame one;
    TRY(fio_peek(reading, start, 4, &data));
    if (data[0] == 0xFF && data[2] >> 4 == 0)
        return UNSUPPORTED(reading, "it is MP3 of a free bit rate; convert it to a standard one");
    if (!parse_frame(data, stop - start, &one))
        return DAMAGED(reading, "its first MP3 frame has no known rate or bit rate");
    TRY(fio_set_signal(reading, one.rate, one.n_channels));
    memset(&clip->mp3, 0, sizeof clip->mp3);
    clip->read = read_mp3;
    clip->start = start;
    clip->stop = stop;
    clip->mp3.frame_samples = one.n_samples;
    TRY(fio_peek(reading, start, one.nbytes, &data));
    tag own = parse_tag(data, &one);
    TRY(believe_tag(reading, &own, one.nbytes));
    if (!clip->mp3.marks)
        TRY(find_marks(reading));
    clip->n_samples = clip->mp3.marks[clip->mp3.n_marks - 1].stop;
    return FIO_OK;
}
