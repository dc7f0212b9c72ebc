/* WAV and RF64. Plain samples are converted here, and telephony's codecs go to libsndfile. */
#include "audio.h"

#include <inttypes.h>

enum { PCM = 1, MS_ADPCM = 2, FLOAT = 3, A_LAW = 6, MU_LAW = 7, IMA_ADPCM = 0x11, MP3 = 0x55 };
#define EXTENSIBLE 0xFFFE
#define CHUNK_HEAD_NBYTES 8
#define MOST_PADDING_NBYTES 4096

static fio_status read_plain(fio_reading *reading, int64_t first, int64_t stop, float *out)
{
    const fio_clip *clip = reading->clip;
    uint64_t block_nbytes = clip->wav.block_nbytes, count = (uint64_t)(stop - first);
    uint32_t item_nbytes = clip->wav.block_nbytes / clip->n_channels;
    fio_pcm type = clip->wav.tag == PCM ? (fio_pcm)(FIO_PCM_U8 + item_nbytes - 1)
                 : item_nbytes == 4     ? FIO_PCM_F32
                                        : FIO_PCM_F64;
    const uint8_t *data;
    TRY(fio_peek(reading, clip->start + (uint64_t)first * block_nbytes, count * block_nbytes,
                 &data));
    if (!fio_mix_down(type, data, clip->n_channels, reading->options->channel, count, out))
        return DAMAGED(reading, "it has samples that are NaN or infinite");
    return FIO_OK;
}

static uint8_t *put_chunk_head(uint8_t *out, const char *name, uint64_t nbytes)
{
    uint32_t size = (uint32_t)min_u64(nbytes, UINT32_MAX);
    memcpy(out, name, 4);
    memcpy(out + 4, &size, 4);
    return out + CHUNK_HEAD_NBYTES;
}

/* Each block decodes by itself. */
static fio_status read_blocks(fio_reading *reading, int64_t first, int64_t stop, float *out)
{
    const fio_clip *clip = reading->clip;
    int64_t block_samples = clip->wav.block_samples;
    uint64_t low = (uint64_t)(first / block_samples), high = (uint64_t)((stop - 1) / block_samples);
    uint32_t format_nbytes = clip->wav.format_nbytes;
    uint8_t head[3 * CHUNK_HEAD_NBYTES + 4 + FIO_WAV_FORMAT_NBYTES];
    fio_excerpt excerpt = {.head = head,
                           .head_nbytes = 3 * CHUNK_HEAD_NBYTES + 4 + format_nbytes,
                           .body_nbytes = (high + 1 - low) * clip->wav.block_nbytes};
    uint8_t *at = put_chunk_head(head, "RIFF", excerpt.head_nbytes + excerpt.body_nbytes - 8);
    memcpy(at, "WAVE", 4);
    at = memcpy(put_chunk_head(at + 4, "fmt ", format_nbytes), clip->wav.format, format_nbytes);
    put_chunk_head(at + format_nbytes, "data", excerpt.body_nbytes);
    TRY(fio_peek(reading, clip->start + low * clip->wav.block_nbytes, excerpt.body_nbytes,
                 &excerpt.body));
    return fio_decode_excerpt(reading, &excerpt, first % block_samples, stop - first, out);
}

static fio_status parse_format(fio_reading *reading)
{
    fio_clip *clip = reading->clip;
    const uint8_t *format = clip->wav.format;
    if (clip->wav.format_nbytes < 16)
        return DAMAGED(reading, "its WAV header has no format before its samples");
    uint32_t tag = load_u16(format) == EXTENSIBLE ? load_u16(format + 24) : load_u16(format);
    uint32_t n_channels = load_u16(format + 2), block_nbytes = load_u16(format + 12);
    uint32_t bits = load_u16(format + 14);
    clip->wav.tag = tag;
    clip->wav.block_nbytes = block_nbytes;
    clip->wav.block_samples = 1;
    clip->read = tag == PCM || tag == FLOAT ? read_plain : read_blocks;
    TRY(fio_set_signal(reading, load_u32(format + 4), n_channels));
    bool is_sound = block_nbytes == n_channels * ((bits + 7) / 8);
    switch (tag) {
    case PCM:
        is_sound &= bits >= 8 && bits <= 32;
        break;
    case FLOAT:
        is_sound &= bits == 32 || bits == 64;
        break;
    case A_LAW:
    case MU_LAW:
        is_sound &= bits == 8;
        break;
    case MS_ADPCM:
    case IMA_ADPCM:
        clip->wav.block_samples = load_u16(format + 18);
        is_sound = block_nbytes && clip->wav.block_samples
                && clip->wav.block_samples * n_channels <= 2 * block_nbytes;
        break;
    case MP3:
        clip->wav.block_nbytes = is_sound = true;
        break;
    default:
        return UNSUPPORTED(reading, "it is a WAV file of the codec 0x%04X; convert it to PCM", tag);
    }
    return is_sound ? FIO_OK
                    : DAMAGED(reading, "its header claims %u channels of %u bits in %u bytes",
                              n_channels, bits, block_nbytes);
}

static bool is_chunk_name(const uint8_t *name)
{
    for (int k = 0; k < 4; k++)
        if (name[k] < ' ' || name[k] > '~')
            return false;
    return true;
}

/* Whether only chunks, tags and a little padding lie from `at` to the end. If not, there are more
 * samples than the header says: its writer never finished, or another file follows. */
static fio_status is_only_notes(fio_reading *reading, uint64_t at, bool *answer)
{
    *answer = true;
    for (const uint8_t *data; at + CHUNK_HEAD_NBYTES < reading->nbytes;) {
        uint64_t left = reading->nbytes - at, seen = min_u64(left, MOST_PADDING_NBYTES);
        TRY(fio_peek(reading, at, CHUNK_HEAD_NBYTES + 1, &data));
        if (STARTS_WITH(data, left, "ID3") || STARTS_WITH(data, left, "TAG"))
            break;
        bool is_padded = !data[0]; /* Some writers leave out the byte after a chunk of odd size. */
        uint64_t nbytes = is_padded + CHUNK_HEAD_NBYTES + (uint64_t)load_u32(data + is_padded + 4);
        if (is_chunk_name(data + is_padded) && memcmp(data + is_padded, "RIFF", 4)
            && nbytes <= left + 1) {
            at += nbytes;
            continue;
        }
        TRY(fio_peek(reading, at, seen, &data));
        *answer = seen == left && !data[0] && !memcmp(data, data + 1, seen - 1);
        break;
    }
    return FIO_OK;
}

/* What a writer puts there when it can't go back: FFmpeg, SoX, GStreamer and arecord differ. */
static bool is_placeholder(uint64_t nbytes)
{
    return !nbytes || (nbytes >= 0x7FFF0000 && nbytes <= 0x80000000)
        || (nbytes >= 0xFFFF0000 && nbytes <= UINT32_MAX);
}

static fio_status find_end(fio_reading *reading, uint64_t nbytes)
{
    fio_clip *clip = reading->clip;
    uint64_t left = reading->nbytes - clip->start;
    bool is_right = false;
    if (nbytes <= left)
        TRY(is_only_notes(reading, clip->start + nbytes, &is_right));
    clip->stop = is_right ? clip->start + nbytes : reading->nbytes;
    if (is_right)
        return FIO_OK;
    if (is_placeholder(nbytes))
        return left % clip->wav.block_nbytes > clip->wav.block_nbytes % 2
                 ? CUT(reading, "it ends within a sample")
                 : FIO_OK;
    if (nbytes > left)
        return CUT(reading, "it has %" PRIu64 " of the %" PRIu64 " bytes of its samples", left,
                   nbytes);
    return DAMAGED(reading, "%" PRIu64 " bytes follow the samples that its header claims",
                   left - nbytes);
}

fio_status fio_parse_wav(fio_reading *reading, uint64_t start)
{
    fio_clip *clip = reading->clip;
    uint64_t at = start + 12, nbytes, long_nbytes = UINT32_MAX;
    for (const uint8_t *data;; at += nbytes + nbytes % 2) {
        TRY(fio_peek(reading, at, CHUNK_HEAD_NBYTES, &data));
        if (!is_chunk_name(data))
            return DAMAGED(reading, "its WAV header has no chunk at byte %" PRIu64, at);
        at += CHUNK_HEAD_NBYTES;
        nbytes = load_u32(data + 4);
        if (!memcmp(data, "data", 4))
            break;
        if (!memcmp(data, "ds64", 4)) {
            TRY(fio_peek(reading, at, 16, &data));
            long_nbytes = load_u64(data + 8);
        } else if (!memcmp(data, "fmt ", 4)) {
            clip->wav.format_nbytes = (uint32_t)min_u64(nbytes, FIO_WAV_FORMAT_NBYTES) & ~1u;
            TRY(fio_peek(reading, at, clip->wav.format_nbytes, &data));
            memcpy(clip->wav.format, data, clip->wav.format_nbytes);
        }
    }
    clip->start = at;
    TRY(parse_format(reading));
    TRY(find_end(reading, nbytes == UINT32_MAX ? long_nbytes : nbytes));
    if (clip->wav.tag == MP3)
        return fio_parse_mp3(reading, clip->start, clip->stop);
    uint64_t rest = (clip->stop - clip->start) % clip->wav.block_nbytes;
    if (rest > 1 && clip->wav.block_samples > 1)
        return CUT(reading, "it ends within a block of ADPCM");
    clip->n_samples =
        (int64_t)((clip->stop - clip->start) / clip->wav.block_nbytes * clip->wav.block_samples);
    return FIO_OK;
}
