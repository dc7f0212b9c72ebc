/* Which container a clip has, and what the parsers of all of them need. */
#include "audio.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#define LEAST_READ_NBYTES 4096
#define SMALL_NBYTES (32u << 10) /* Every read of such a field checks all of it anyway. */
#define SNIFFED_NBYTES 64
#define STEP_NBYTES 4096 /* about a frame of FLAC, or a page of Ogg */
#define N_GUESSES 6      /* after which a search halves what is left */
#define FORMATS "WAV, FLAC, MP3, Vorbis or Opus"

void fio_judge(fio_reading *reading, fio_clip_state state, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reading->clip->verdict.cause, FIO_CAUSE_NBYTES, format, arguments);
    va_end(arguments);
    reading->clip->verdict.state = state;
}

fio_status fio_peek(fio_reading *reading, uint64_t offset, uint64_t nbytes, const uint8_t **data)
{
    if (offset > reading->nbytes || nbytes > reading->nbytes - offset)
        return CUT(reading, "it ends after %" PRIu64 " bytes", reading->nbytes);
    if (!reading->window || offset < reading->window_start
        || offset + nbytes > reading->window_stop) {
        uint64_t least = reading->nbytes <= SMALL_NBYTES ? SMALL_NBYTES : LEAST_READ_NBYTES;
        uint64_t start = reading->nbytes <= SMALL_NBYTES ? 0 : offset;
        uint64_t stop = min_u64(offset + (nbytes > least ? nbytes : least), reading->nbytes);
        TRY(fio_job_read(reading->job, reading->job->output, start, stop - start,
                         &reading->scratch[FIO_STORED_BYTES], &reading->window));
        reading->window_start = start;
        reading->window_stop = stop;
    }
    *data = reading->window + (offset - reading->window_start);
    return FIO_OK;
}

uint64_t fio_id3_nbytes(const uint8_t *data, uint64_t nbytes)
{
    if (nbytes < 10 || memcmp(data, "ID3", 3) || load_u32(data + 6) & 0x80808080)
        return 0;
    bool has_footer = data[3] >= 4 && data[5] & 0x10;
    return (uint64_t)(data[6] << 21 | data[7] << 14 | data[8] << 7 | data[9]) + 10
         + 10 * has_footer;
}

fio_status fio_set_signal(fio_reading *reading, uint32_t rate, uint32_t n_channels)
{
    if (rate < FIO_LEAST_RATE || !n_channels)
        return DAMAGED(reading, "its header claims %u channels at %u Hz", n_channels, rate);
    if (n_channels > reading->options->limits.channels)
        return REJECT(reading, FIO_CLIP_PAST_CHANNELS, "a clip of %u channels", n_channels);
    if (rate > reading->options->limits.rate)
        return REJECT(reading, FIO_CLIP_PAST_RATE, "a clip at %u Hz", rate);
    reading->clip->rate = rate;
    reading->clip->n_channels = n_channels;
    return FIO_OK;
}

static const char *other_format(const uint8_t *data, uint64_t nbytes)
{
    static const struct {
        size_t offset;
        const char *magic, *name;
    } others[] = {
        {4, "ftyp", "MP4 or M4A, which usually holds AAC"},
        {0, "\x1a\x45\xdf\xa3", "WebM or Matroska"},
        {0, "FORM", "AIFF"},
        {0, "NIST_1A", "NIST SPHERE"},
        {0, ".snd", "Sun AU"},
        {0, "caff", "CAF"},
        {0, "#!AMR", "AMR"},
        {0, "\x30\x26\xb2\x75", "WMA"},
        {0, "RIFX", "big-endian WAV"},
        {0, "riff", "Wave64"},
        {0, "wvpk", "WavPack"},
    };
    for (size_t k = 0; k < sizeof others / sizeof *others; k++) {
        size_t length = strlen(others[k].magic);
        if (nbytes >= others[k].offset + length
            && !memcmp(data + others[k].offset, others[k].magic, length))
            return others[k].name;
    }
    if (nbytes >= 2 && data[0] == 0xFF && (data[1] & 0xF6) == 0xF0)
        return "AAC";
    return nbytes >= 2 && data[0] == 0xFF && (data[1] & 0xF6) == 0xF4 ? "MP2" : NULL;
}

static fio_status parse_container(fio_reading *reading)
{
    const uint8_t *data;
    uint64_t start = 0, nbytes, skipped;
    do { /* past ID3 tags, and the zeros that some writers leave after them */
        TRY(fio_peek(reading, start, nbytes = min_u64(reading->nbytes - start, SNIFFED_NBYTES),
                     &data));
        skipped = fio_id3_nbytes(data, nbytes);
        if (!skipped && start)
            while (skipped < nbytes && !data[skipped])
                skipped++;
        start += skipped;
    } while (skipped);

    if (!nbytes)
        return FIO_OK;
    bool is_riff = STARTS_WITH(data, nbytes, "RIFF") || STARTS_WITH(data, nbytes, "RF64")
                || STARTS_WITH(data, nbytes, "BW64");
    if (is_riff && (nbytes < 12 || !memcmp(data + 8, "WAVE", 4)))
        return fio_parse_wav(reading, start);
    if (STARTS_WITH(data, nbytes, "fLaC"))
        return fio_parse_flac(reading, start);
    if (STARTS_WITH(data, nbytes, "OggS"))
        return fio_parse_ogg(reading, start);
    if (nbytes >= 2 && data[0] == 0xFF && (data[1] & 0xE6) == 0xE2)
        return fio_parse_mp3(reading, start, reading->nbytes);
    const char *name = other_format(data, nbytes);
    if (name)
        return UNSUPPORTED(reading, "it is %s; convert it to " FORMATS, name);
    return REJECT(reading, FIO_CLIP_DAMAGED, "it does not start as " FORMATS " does");
}

fio_status fio_parse_clip(fio_reading *reading)
{
    *reading->clip = (fio_clip){0};
    TRY(parse_container(reading));
    if (reading->clip->n_samples <= 0)
        return REJECT(reading, FIO_CLIP_DAMAGED, "the clip is empty");
    return FIO_OK;
}

/* Brings two places together around a sample. Marks from *next to `top` are yet to be seen. */
static fio_status close_in(fio_reading *reading, fio_finder find, int64_t sample, fio_place *low,
                           uint64_t *next, fio_place *high)
{
    for (uint64_t top = high->offset, n_tries = 0; *next < top; n_tries++) {
        uint64_t from = *next, after;
        if (top - from > 2 * STEP_NBYTES) {
            double share = (double)(sample - low->sample) / (double)(high->sample - low->sample);
            double guess = (double)low->offset + share * (double)(high->offset - low->offset);
            if (n_tries >= N_GUESSES)
                from += (top - from) / 2;
            else if (guess - STEP_NBYTES > (double)from)
                from = min_u64((uint64_t)guess, top) - STEP_NBYTES;
        }
        fio_place found;
        TRY(find(reading, from, top, &found, &after));
        if (after && (found.sample < low->sample || found.sample > high->sample))
            return DAMAGED(reading, "its samples are out of order at byte %" PRIu64, found.offset);
        if (after && found.sample <= sample) {
            *low = found;
            *next = after;
            continue;
        }
        if (after)
            *high = found;
        top = from;
    }
    return FIO_OK;
}

fio_status fio_find_places(fio_reading *reading, fio_finder find, int64_t first, int64_t stop,
                           fio_place *low, fio_place *high)
{
    const fio_clip *clip = reading->clip;
    fio_place before = {clip->start, 0}, end = {clip->stop, clip->n_samples}, after = end;
    uint64_t next = clip->start;
    if (first > 0)
        TRY(close_in(reading, find, first, &before, &next, &after));
    *low = before;
    *high = end;
    return stop < clip->n_samples ? close_in(reading, find, stop - 1, &before, &next, high)
                                  : FIO_OK;
}
