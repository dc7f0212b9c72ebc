/* FLAC. Each frame's header has its number and a checksum, so frames are found by searching. */
#include "audio.h"

#include <inttypes.h>

#define HEAD_NBYTES 42 /* "fLaC", and the block STREAMINFO with its header */
#define INFO_NBYTES 34
#define PACKED_AT \
    18 /* 20 bits of the rate, 3 of the channels, 5 of the sample size, 36 of the length */
#define MAX_HEADER_NBYTES 16
#define SEARCHED_NBYTES 4080 /* at once; with a header, that is the least that is read */

static uint8_t crc8(const uint8_t *data, size_t nbytes)
{
    uint8_t crc = 0;
    for (size_t i = 0; i < 8 * nbytes; i++) {
        crc ^= i % 8 ? 0 : data[i / 8];
        crc = (uint8_t)(crc << 1 ^ (crc >> 7) * 7);
    }
    return crc;
}

/* A header must agree with the stream's in all that it repeats, which leaves chance no room. */
static bool parse_frame(const fio_clip *clip, const uint8_t *data, uint64_t nbytes,
                        fio_flac_frame *found)
{
    static const uint32_t rates[12] = {0,     88200, 176400, 192000, 8000,  16000,
                                       22050, 24000, 32000,  44100,  48000, 96000};
    static const uint32_t sizes[8] = {0, 8, 12, 1, 16, 20, 24, 32};
    if (nbytes < 2 || data[0] != 0xFF || data[1] != (0xF8 | clip->flac.is_variable))
        return false;
    uint8_t header[MAX_HEADER_NBYTES] = {0};
    memcpy(header, data, min_u64(nbytes, sizeof header));
    uint32_t size_code = header[2] >> 4, rate_code = header[2] & 15, channels = header[3] >> 4;
    uint32_t bits = sizes[header[3] >> 1 & 7];
    int n_ones = __builtin_clz(~((uint32_t)header[4] << 24)); /* The number is coded as UTF-8 is. */
    if (!size_code || rate_code == 15 || channels > 10 || header[3] & 1 || n_ones == 1 || n_ones > 7
        || (channels < 8 ? channels + 1 : 2) != clip->n_channels
        || (bits && bits != clip->flac.bits))
        return false;
    const uint8_t *at = header + 5;
    int64_t number = header[4] & 0x7F >> n_ones;
    for (int k = 1; k < n_ones; k++, at++) {
        if (*at >> 6 != 2)
            return false;
        number = number << 6 | (*at & 63);
    }
    found->n_samples = size_code == 1 ? 192
                     : size_code < 6  ? 144u << size_code
                     : size_code == 6 ? at[0] + 1u
                     : size_code == 7 ? (at[0] << 8 | at[1]) + 1u
                                      : 1u << size_code;
    at += size_code == 6 ? 1 : size_code == 7 ? 2 : 0;
    uint32_t rate = rate_code < 12  ? rates[rate_code]
                  : rate_code == 12 ? at[0] * 1000u
                                    : (at[0] << 8 | at[1]) * (rate_code == 14 ? 10u : 1u);
    at += rate_code < 12 ? 0 : rate_code == 12 ? 1 : 2;
    found->number = clip->flac.is_variable ? number : number * clip->flac.block_samples;
    found->bits = clip->flac.bits;
    found->header_nbytes = (uint32_t)(at - header) + 1;
    found->pairing = channels;
    return (!rate_code || rate == clip->rate) && at < header + nbytes
        && *at == crc8(header, (size_t)(at - header));
}

/* Looks at the headers that start from `from` to `stop`. With none, *offset is 0. */
static fio_status search(fio_reading *reading, uint64_t from, uint64_t stop, bool wants_last,
                         uint64_t *offset, fio_flac_frame *found)
{
    const uint8_t *data;
    uint64_t nbytes = min_u64(stop + MAX_HEADER_NBYTES, reading->nbytes) - from;
    TRY(fio_peek(reading, from, nbytes, &data));
    const uint8_t *end = data + (stop - from);
    *offset = 0;
    for (const uint8_t *at = data; (at = memchr(at, 0xFF, (size_t)(end - at))); at++) {
        fio_flac_frame candidate;
        if (!parse_frame(reading->clip, at, min_u64(nbytes - (uint64_t)(at - data), 16),
                         &candidate))
            continue;
        *offset = from + (uint64_t)(at - data);
        *found = candidate;
        if (!wants_last)
            break;
    }
    return FIO_OK;
}

static fio_status find_frame(fio_reading *reading, uint64_t from, uint64_t stop, fio_place *found,
                             uint64_t *next)
{
    fio_flac_frame one = {0};
    for (found->offset = 0; !found->offset && from < stop; from += SEARCHED_NBYTES)
        TRY(search(reading, from, min_u64(from + SEARCHED_NBYTES, stop), false, &found->offset,
                   &one));
    found->sample = one.number - reading->clip->flac.origin;
    *next = found->offset ? found->offset + 1 : 0;
    return FIO_OK;
}

/* As fio_mix_down, for channels that start `stride` samples apart. */
static void mix_down(const fio_reading *reading, const int32_t *restrict samples, size_t stride,
                     size_t count, float *restrict out)
{
    int64_t channel = reading->options->channel;
    uint32_t n_mixed = channel < 0 ? reading->clip->n_channels : 1;
    float scale = 1.0f / (float)(1u << (reading->clip->flac.bits - 1));
    samples += (size_t)max_i64(channel, 0) * stride;
    for (size_t i = 0; i < count; i++)
        out[i] = (float)samples[i] * scale;
    for (uint32_t c = 1; c < n_mixed; c++)
        for (size_t i = 0; i < count; i++)
            out[i] += (float)samples[c * stride + i] * scale;
    for (size_t i = 0; n_mixed > 1 && i < count; i++)
        out[i] /= (float)n_mixed;
}

static fio_status read_flac(fio_reading *reading, int64_t first, int64_t stop, float *out)
{
    const fio_clip *clip = reading->clip;
    const uint8_t *data;
    fio_place low, high;
    TRY(fio_find_places(reading, find_frame, first, stop, &low, &high));
    TRY(fio_peek(reading, low.offset, high.offset - low.offset, &data));
    for (fio_place at = low; at.sample < stop;) {
        fio_flac_frame frame;
        const int32_t *samples = NULL;
        uint64_t nbytes = high.offset - at.offset;
        if (parse_frame(clip, data, nbytes, &frame)
            && frame.number - clip->flac.origin == at.sample)
            TRY(fio_decode_flac_frame(reading, &frame, data, &nbytes, &samples));
        if (!samples || !nbytes)
            return REJECT(
                reading, FIO_CLIP_DAMAGED,
                "the clip is damaged or cut short: it has no sound FLAC frame at byte %" PRIu64,
                at.offset);
        int64_t end = at.sample + frame.n_samples, from = max_i64(first, at.sample);
        /* Where files were joined, the samples can run out before the last frame is reached. */
        if (end >= clip->n_samples && at.offset != clip->flac.last_frame)
            return DAMAGED(reading, "more frames follow its end, as when FLAC files are joined");
        if (from < end)
            mix_down(reading, samples + (from - at.sample), frame.n_samples,
                     (size_t)(min_i64(stop, end) - from), out + (from - first));
        data += nbytes;
        at = (fio_place){at.offset + nbytes, end};
    }
    return FIO_OK;
}

/* The last frame gives the length that a writer to a pipe could not, and shows any cut. */
static fio_status find_length(fio_reading *reading, int64_t claimed)
{
    fio_clip *clip = reading->clip;
    fio_flac_frame last = {0};
    for (uint64_t from, stop = clip->stop; !clip->flac.last_frame; stop = from) {
        from = stop - min_u64(stop - clip->start, SEARCHED_NBYTES);
        TRY(search(reading, from, stop, true, &clip->flac.last_frame, &last));
        if (from == clip->start)
            break;
    }
    clip->n_samples = last.number + last.n_samples - clip->flac.origin;
    /* Frames that were copied from the middle of a stream keep its header. */
    if (claimed && !clip->flac.origin && claimed != clip->n_samples)
        return claimed > clip->n_samples
                 ? CUT(reading, "it ends after %" PRId64 " of its %" PRId64 " samples",
                       clip->n_samples, claimed)
                 : DAMAGED(reading, "it has %" PRId64 " samples, but claims %" PRId64,
                           clip->n_samples, claimed);
    return FIO_OK;
}

fio_status fio_parse_flac(fio_reading *reading, uint64_t start)
{
    fio_clip *clip = reading->clip;
    const uint8_t *data;
    TRY(fio_peek(reading, start, HEAD_NBYTES, &data));
    if ((load_be32(data + 4) & INT32_MAX) != INFO_NBYTES)
        return DAMAGED(reading, "its FLAC header does not start with STREAMINFO");
    uint64_t packed = __builtin_bswap64(load_u64(data + PACKED_AT));
    int64_t claimed = (int64_t)(packed << 28 >> 28);
    TRY(fio_set_signal(reading, (uint32_t)(packed >> 44), (uint32_t)(packed >> 41 & 7) + 1));
    clip->flac.bits = (packed >> 36 & 31) + 1;
    if (clip->flac.bits > 24)
        return UNSUPPORTED(reading, "it is FLAC of %u bits; convert it to 16 or 24",
                           clip->flac.bits);
    uint64_t at = start + 4;
    for (bool is_last = false; !is_last; at += 4 + (load_be32(data) & 0xFFFFFF)) {
        TRY(fio_peek(reading, at, 4, &data));
        is_last = data[0] >> 7;
    }
    clip->read = read_flac;
    clip->start = at;
    clip->stop = reading->nbytes;
    if (at == clip->stop && !claimed)
        return FIO_OK;

    fio_flac_frame first;
    uint64_t nbytes = at + 6 < clip->stop ? min_u64(clip->stop - at, MAX_HEADER_NBYTES) : 7;
    TRY(fio_peek(reading, at, nbytes, &data));
    clip->flac.is_variable = data[1] & 1;
    clip->flac.block_samples = 1;
    if (!parse_frame(clip, data, nbytes, &first))
        return DAMAGED(reading, "no FLAC frame follows its header");
    clip->flac.block_samples = first.n_samples;
    clip->flac.origin = first.number * (clip->flac.is_variable ? 1 : first.n_samples);
    return find_length(reading, claimed);
}
