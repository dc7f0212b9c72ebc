/*
 * Vorbis and Opus, in Ogg. A page has a checksum, a sequence number and a granule position, which
 * counts the samples up to its end. libogg drops a bad page in silence, so each is checked here.
 */
#include "audio.h"

#include <inttypes.h>
#include <pthread.h>

enum { FLAGS_AT = 5, GRANULE_AT = 6, SERIAL_AT = 14, SEQUENCE_AT = 18, CRC_AT = 22, FIXED = 27 };
enum { IS_FIRST = 2, IS_LAST = 4 };
#define SEARCHED_NBYTES 4096
#define OPUS_RATE 48000 /* of its granule positions and its pre-skip, whatever is decoded */
#define MAX_PAGE_GRANULES (255 * 5760)
#define PRE_SKIP_AT 10
#define OPUS_RATE_AT 12    /* in its header: the rate of the encoder's input */
#define OPUS_LEAD_MS 600   /* decoded before a crop, for the codec's predictors to settle */
#define OPUS_PACKET_MS 120 /* the longest */

typedef struct {
    const uint8_t *data;
    uint64_t head_nbytes, nbytes;
    int64_t granule; /* -1 if no packet ends in it */
} page;

/* ---- Pages */

static uint32_t crc_tables[4][256];

static void make_crc_tables(void)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte << 24;
        for (int bit = 0; bit < 32; bit++) {
            crc = crc << 1 ^ (crc >> 31) * 0x04C11DB7;
            crc_tables[bit / 8][byte] = crc;
        }
    }
}

static uint32_t crc_of(const uint8_t *data, uint64_t nbytes)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_crc_tables);
    uint8_t fixed[CRC_AT + 6] = {0}; /* two zeros change nothing, and then the checksum is zero */
    memcpy(fixed + 2, data, CRC_AT);
    uint32_t crc = 0;
    uint64_t i = 0;
    for (; i + 4 <= nbytes + 2; i += 4) {
        crc ^= load_be32(i < sizeof fixed ? fixed + i : data + i - 2);
        crc = crc_tables[3][crc >> 24] ^ crc_tables[2][crc >> 16 & 255]
            ^ crc_tables[1][crc >> 8 & 255] ^ crc_tables[0][crc & 255];
    }
    for (; i < nbytes + 2; i++)
        crc = crc << 8 ^ crc_tables[0][crc >> 24 ^ data[i - 2]];
    return crc;
}

/* As far as `nbytes` tell, the size of the page that starts here; 0 if none does. */
static uint64_t page_nbytes(const uint8_t *data, uint64_t nbytes)
{
    if (nbytes < FIXED)
        return FIXED;
    if (memcmp(data, "OggS", 5)) /* The fifth byte is its version. */
        return 0;
    uint64_t total = FIXED + data[FIXED - 1];
    for (uint64_t k = FIXED, stop = total; k < stop && stop <= nbytes; k++)
        total += data[k];
    return total;
}

static bool parse_page(const uint8_t *data, uint64_t nbytes, page *found)
{
    uint64_t total = page_nbytes(data, nbytes);
    if (!total || total > nbytes || crc_of(data, total) != load_u32(data + CRC_AT))
        return false;
    *found = (page){data, FIXED + data[FIXED - 1], total, (int64_t)load_u64(data + GRANULE_AT)};
    return found->granule >= -1 && found->granule < INT64_C(1) << 56;
}

/* found.nbytes is 0 if no sound page starts here. */
static fio_status try_page(fio_reading *reading, uint64_t at, page *found)
{
    const uint8_t *data;
    uint64_t nbytes = 0, wanted = FIXED;
    found->nbytes = 0;
    for (; wanted > nbytes; wanted = page_nbytes(data, nbytes)) {
        if (wanted > reading->nbytes - at)
            return FIO_OK;
        TRY(fio_peek(reading, at, nbytes = wanted, &data));
    }
    if (!parse_page(data, nbytes, found))
        found->nbytes = 0;
    return FIO_OK;
}

static fio_status bad_page(fio_reading *reading, uint64_t at)
{
    return REJECT(reading, FIO_CLIP_DAMAGED,
                  "the clip is damaged or cut short: its Ogg page at byte %" PRIu64
                  " is missing or fails its checksum",
                  at);
}

static fio_status several_streams(fio_reading *reading)
{
    return UNSUPPORTED(reading, "it is Ogg of several streams, as when files are joined or there is"
                                " video; convert it to one");
}

static fio_status read_page(fio_reading *reading, uint64_t at, page *found)
{
    TRY(try_page(reading, at, found));
    if (!found->nbytes)
        return bad_page(reading, at);
    return load_u32(found->data + SERIAL_AT) == reading->clip->ogg.serial
             ? FIO_OK
             : several_streams(reading);
}

/* Moves *at to the next sound page, or to `stop`. */
static fio_status next_page(fio_reading *reading, uint64_t *at, uint64_t stop, page *found)
{
    for (found->nbytes = 0; *at < stop; ++*at) {
        const uint8_t *data;
        TRY(fio_peek(reading, *at, 1, &data));
        uint64_t nbytes = min_u64(stop, reading->window_stop) - *at;
        const uint8_t *mark = memchr(data, 'O', nbytes);
        *at += mark ? (uint64_t)(mark - data) : nbytes - 1;
        if (mark)
            TRY(try_page(reading, *at, found));
        if (found->nbytes)
            break;
    }
    return FIO_OK;
}

static int64_t sample_at(const fio_clip *clip, int64_t granule)
{
    return max_i64(granule - clip->ogg.origin, 0) / clip->ogg.granules_per_sample;
}

/* A place is the end of a page. */
static fio_status find_place(fio_reading *reading, uint64_t from, uint64_t stop, fio_place *found,
                             uint64_t *next)
{
    page one = {.granule = -1};
    for (*next = 0; one.granule < 0; from += one.nbytes) {
        TRY(next_page(reading, &from, stop, &one));
        if (!one.nbytes)
            return FIO_OK;
    }
    *found = (fio_place){*next = from, sample_at(reading->clip, one.granule)};
    return FIO_OK;
}

/* ---- Excerpts */

/* Checks pages that were copied from `offset`, and numbers them anew, from *sequence on. */
static fio_status rewrite_pages(fio_reading *reading, uint8_t *data, uint64_t nbytes,
                                uint64_t offset, uint32_t *sequence)
{
    const fio_clip *clip = reading->clip;
    page one;
    uint32_t expected = 0;
    for (uint64_t at = 0; at < nbytes; at += one.nbytes, ++*sequence) {
        uint8_t *head = data + at;
        if (!parse_page(head, nbytes - at, &one))
            return bad_page(reading, offset + at);
        if ((*sequence && head[FLAGS_AT] & IS_FIRST)
            || load_u32(head + SERIAL_AT) != clip->ogg.serial)
            return several_streams(reading);
        if (at && load_u32(head + SEQUENCE_AT) != expected)
            return bad_page(reading, offset + at);
        expected = load_u32(head + SEQUENCE_AT) + 1;
        /* libsndfile takes the pre-skip off the end of a stream that does not count from 0. */
        if (!*sequence && clip->ogg.is_opus && one.nbytes >= one.head_nbytes + OPUS_RATE_AT + 4) {
            memset(head + one.head_nbytes + PRE_SKIP_AT, 0, 2);
            memcpy(head + one.head_nbytes + OPUS_RATE_AT, &clip->rate, 4);
        }
        /* It does the same with samples that come before 0. */
        if (clip->ogg.starts_early && offset >= clip->start && one.granule >= 0)
            memcpy(head + GRANULE_AT, &(int64_t){one.granule + MAX_PAGE_GRANULES}, 8);
        memcpy(head + SEQUENCE_AT, sequence, 4);
        memcpy(head + CRC_AT, &(uint32_t){crc_of(head, one.nbytes)}, 4);
    }
    return FIO_OK;
}

/* The pages of headers, and then those from `start` to `stop`, as a stream with no hole. */
static fio_status make_excerpt(fio_reading *reading, uint64_t start, uint64_t stop,
                               fio_excerpt *excerpt)
{
    const fio_clip *clip = reading->clip;
    if (stop <= start)
        return bad_page(reading, start);
    uint64_t head_nbytes = clip->start - clip->ogg.head, nbytes = head_nbytes + stop - start;
    uint8_t *made = fio_reserve(&reading->scratch[FIO_MADE_BYTES], nbytes);
    if (!made)
        return FIO_NO_MEMORY;
    *excerpt = (fio_excerpt){.head = made, .head_nbytes = nbytes};
    const uint8_t *data;
    uint32_t sequence = 0;
    TRY(fio_peek(reading, clip->ogg.head, head_nbytes, &data));
    memcpy(made, data, head_nbytes);
    TRY(fio_peek(reading, start, stop - start, &data));
    memcpy(made + head_nbytes, data, stop - start);
    TRY(rewrite_pages(reading, made, head_nbytes, clip->ogg.head, &sequence));
    return rewrite_pages(reading, made + head_nbytes, stop - start, start, &sequence);
}

static fio_status read_ogg(fio_reading *reading, int64_t first, int64_t stop, float *out)
{
    const fio_clip *clip = reading->clip;
    /* An excerpt loses a packet that began before it, and Vorbis's first packet gives nothing. */
    int64_t lead = clip->ogg.is_opus ? (OPUS_LEAD_MS + OPUS_PACKET_MS) * clip->rate / 1000
                                     : 2 * clip->ogg.long_block;
    /* The last page is cut to length, so only the page before it can tell where it starts. */
    int64_t from = min_i64(first - lead, clip->ogg.last_page_sample - 1);
    fio_place low, high;
    fio_excerpt excerpt;
    TRY(fio_find_places(reading, find_place, from, stop, &low, &high));
    TRY(make_excerpt(reading, low.offset, high.offset, &excerpt));
    return fio_decode_excerpt(reading, &excerpt, first - high.sample, stop - first, out);
}

/* ---- The whole clip */

static fio_status parse_identity(fio_reading *reading, const uint8_t *data, uint64_t nbytes)
{
    fio_clip *clip = reading->clip;
    clip->ogg.granules_per_sample = 1;
    if (nbytes >= 30 && STARTS_WITH(data, nbytes, "\1vorbis")) {
        clip->ogg.short_block = 1u << (data[28] & 15);
        clip->ogg.long_block = 1u << (data[28] >> 4);
        return fio_set_signal(reading, load_u32(data + 12), data[11]);
    }
    if (nbytes >= 19 && STARTS_WITH(data, nbytes, "OpusHead")) {
        /* As libsndfile does, decode at the least of Opus's rates that holds the input's band. */
        static const uint32_t rates[] = {OPUS_RATE, 24000, 16000, 12000, 8000};
        uint32_t input_rate = load_u32(data + OPUS_RATE_AT), k = 0;
        while (input_rate && k + 1 < sizeof rates / sizeof *rates && rates[k + 1] >= input_rate)
            k++;
        clip->ogg.is_opus = true;
        clip->ogg.granules_per_sample = OPUS_RATE / rates[k];
        clip->ogg.origin = load_u16(data + PRE_SKIP_AT);
        clip->ogg.origin -= clip->ogg.origin % clip->ogg.granules_per_sample;
        return fio_set_signal(reading, rates[k], data[9]);
    }
    return UNSUPPORTED(reading, "it is Ogg of %s; convert it to Vorbis or Opus",
                       STARTS_WITH(data, nbytes, "Speex")      ? "Speex"
                       : STARTS_WITH(data, nbytes, "\177FLAC") ? "FLAC"
                                                               : "video or another codec");
}

static int64_t opus_granules(const uint8_t *packet, uint64_t nbytes)
{
    uint32_t mode = packet[0] >> 3, code = packet[0] & 3;
    int64_t each = mode >= 16    ? 120 << mode % 4
                 : mode >= 12    ? 480 << mode % 2
                 : mode % 4 == 3 ? 2880
                                 : 480 << mode % 4;
    return each * (!code ? 1 : code < 3 ? 2 : nbytes > 1 ? packet[1] & 63 : 0);
}

/* The granules that the first page of audio gives. For Vorbis it is a guess, that the second bit of
 * a packet picks the long block, as encoders have it: only its codebooks lead to the truth. */
static int64_t granules_in(const fio_clip *clip, const page *first)
{
    const uint8_t *packet = first->data + first->head_nbytes;
    int64_t total = 0, previous = 0;
    for (uint64_t k = FIXED, nbytes = 0; k < first->head_nbytes; k++) {
        nbytes += first->data[k];
        if (first->data[k] == 255 || !nbytes)
            continue;
        int64_t block = *packet & 2 ? clip->ogg.long_block : clip->ogg.short_block;
        if (clip->ogg.is_opus)
            total += opus_granules(packet, nbytes);
        else if (previous)
            total += (previous + block) / 4;
        previous = block;
        packet += nbytes;
        nbytes = 0;
    }
    return total;
}

/* A stream that was recorded or copied from its middle does not count from 0. */
static fio_status find_origin(fio_reading *reading)
{
    fio_clip *clip = reading->clip;
    page first;
    uint64_t at = clip->start;
    TRY(read_page(reading, at, &first));
    int64_t count = first.granule < 0 ? -1 : granules_in(clip, &first);
    clip->ogg.starts_early = count > first.granule && !(first.data[FLAGS_AT] & IS_LAST);
    if (count < 0 || (!clip->ogg.is_opus && count < first.granule)) {
        for (at += first.nbytes; first.granule < 0; at += first.nbytes)
            TRY(read_page(reading, at, &first));
        fio_excerpt excerpt;
        TRY(make_excerpt(reading, clip->start, at, &excerpt));
        TRY(fio_count_excerpt(reading, &excerpt, &count));
        count = min_i64(max_i64(count, 0), first.granule) * clip->ogg.granules_per_sample;
    }
    clip->ogg.origin += max_i64(first.granule - count, 0);
    return FIO_OK;
}

/* Moves *at back to the last sound page before it, or else to 0. */
static fio_status previous_page(fio_reading *reading, uint64_t *at, page *found)
{
    uint64_t start = reading->clip->start, from = *at, stop = *at;
    for (*at = 0; !*at && stop > start; stop = from) {
        from = stop - min_u64(stop - start, SEARCHED_NBYTES);
        page one = {0};
        for (uint64_t next = from; next < stop; next += one.nbytes) {
            TRY(next_page(reading, &next, stop, &one));
            if (one.nbytes)
                *at = next;
        }
    }
    return *at ? read_page(reading, *at, found) : FIO_OK;
}

static fio_status find_end(fio_reading *reading)
{
    fio_clip *clip = reading->clip;
    page last;
    uint64_t at = reading->nbytes;
    TRY(previous_page(reading, &at, &last));
    if (at && at + last.nbytes == reading->nbytes && !(last.data[FLAGS_AT] & IS_LAST))
        return REJECT(reading, FIO_CLIP_DAMAGED,
                      "the clip is cut short, or its writer did not mark its last Ogg page; if it"
                      " is whole, `ffmpeg -i in.ogg -c copy out.ogg` adds the mark");
    if (!at || !(last.data[FLAGS_AT] & IS_LAST))
        return CUT(reading, "its last Ogg page is missing, or fails its checksum");
    clip->stop = at + last.nbytes;
    int64_t end = last.granule;
    do { /* The last page may be no more than the mark of the end. */
        TRY(previous_page(reading, &at, &last));
        end = at && end < 0 ? last.granule : end;
    } while (at && (last.granule < 0 || last.granule == end));
    clip->ogg.last_page_sample = at ? sample_at(clip, last.granule) : 0;
    clip->n_samples = sample_at(clip, end);
    return FIO_OK;
}

fio_status fio_parse_ogg(fio_reading *reading, uint64_t start)
{
    fio_clip *clip = reading->clip;
    page one;
    TRY(try_page(reading, start, &one));
    if (!one.nbytes)
        return bad_page(reading, start);
    clip->ogg.serial = load_u32(one.data + SERIAL_AT);
    TRY(parse_identity(reading, one.data + one.head_nbytes, one.nbytes - one.head_nbytes));
    clip->read = read_ogg;
    clip->start = clip->ogg.head = start;
    uint32_t sequence = load_u32(one.data + SEQUENCE_AT);
    for (int n_packets = 0; n_packets < (clip->ogg.is_opus ? 2 : 3); clip->start += one.nbytes) {
        TRY(read_page(reading, clip->start, &one));
        for (uint64_t k = FIXED; k < one.head_nbytes; k++)
            n_packets += one.data[k] < 255;
        sequence++;
    }
    TRY(read_page(reading, clip->start, &one));
    if (load_u32(one.data + SEQUENCE_AT) != sequence)
        return bad_page(reading, clip->start);
    TRY(find_origin(reading));
    return find_end(reading);
}
