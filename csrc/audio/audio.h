/*
 * What the files of the audio decoder share.
 *
 * A container is parsed here, and any codec but plain samples and FLAC is left to libsndfile. That
 * library's lengths and seeks can't be trusted, so it is never asked to seek: it gets a small file
 * of only the bytes that a row needs, and must give the number of samples that the container
 * promises.
 *
 * A "sample" is one instant, however many channels it has.
 */
#ifndef FIO_AUDIO_H
#define FIO_AUDIO_H

#include "internal.h"

#include "fastio_audio.h"

/* Where decoding can begin or end. */
typedef struct {
    uint64_t offset;
    int64_t sample; /* the first that the bytes from there on give */
} fio_place;

/* A frame of an MP3, or the end of one of the files that it was joined from. */
typedef struct {
    fio_place place;
    int64_t stop; /* the sample at which that file ends, and the next one starts */
} fio_mp3_mark;

#define FIO_WAV_FORMAT_NBYTES 64

typedef struct fio_reading fio_reading;

/* What a clip's container says. It is a job's note. */
typedef struct {
    fio_verdict verdict;
    /* Mixes down the samples from `first` to `stop`, which are within the clip. */
    fio_status (*read)(fio_reading *reading, int64_t first, int64_t stop, float *out);
    int64_t n_samples;
    uint32_t rate, n_channels;
    uint64_t start, stop; /* of the bytes that hold the samples */
    union {
        struct {
            uint8_t format[FIO_WAV_FORMAT_NBYTES];
            uint32_t format_nbytes, tag, block_nbytes, block_samples;
        } wav;
        struct {
            int64_t origin; /* the number that the first sample has in the frames' headers */
            uint32_t bits, block_samples;
            bool is_variable;
            uint64_t last_frame;
        } flac;
        struct {
            const fio_mp3_mark *marks;
            size_t n_marks;
            bool is_walked;          /* else the marks are only its two ends, as its tag has them */
            uint32_t constant_kbits; /* 0 unless the tag says that every frame has this bit rate */
            uint32_t frame_samples;
        } mp3;
        struct {
            uint64_t head; /* where the pages of headers start */
            uint32_t serial;
            bool is_opus, starts_early;          /* the latter, if samples come before granule 0 */
            int64_t origin, granules_per_sample; /* sample 0 has the granule position `origin` */
            int64_t last_page_sample;
            uint32_t short_block, long_block;
        } ogg;
    };
    int64_t first, count; /* the row's samples, at the rate that is asked for */
} fio_clip;

enum { FIO_STORED_BYTES, FIO_MADE_BYTES, FIO_STORED_SAMPLES }; /* what each scratch is for */

/* One turn at a job. */
struct fio_reading {
    const fio_job *job;
    const fio_audio *options;
    fio_clip *clip;
    fio_scratch *scratch;
    uint64_t nbytes; /* of the field */
    const uint8_t *window;
    uint64_t window_start, window_stop;
};

FIO_INLINE uint32_t load_be32(const void *p) { return __builtin_bswap32(load_u32(p)); }
FIO_INLINE int64_t min_i64(int64_t a, int64_t b) { return a < b ? a : b; }
FIO_INLINE int64_t max_i64(int64_t a, int64_t b) { return a > b ? a : b; }

#define STARTS_WITH(data, nbytes, text) \
    ((nbytes) >= sizeof text - 1 && !memcmp(data, text, sizeof text - 1))

/* ---- containers.c */

void fio_judge(fio_reading *reading, fio_clip_state state, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define REJECT(...) (fio_judge(__VA_ARGS__), FIO_DECLINED)
#define CUT(reading, ...) REJECT(reading, FIO_CLIP_DAMAGED, "the clip is cut short: " __VA_ARGS__)
#define DAMAGED(reading, ...) REJECT(reading, FIO_CLIP_DAMAGED, "the clip is damaged: " __VA_ARGS__)
#define UNSUPPORTED(reading, ...) REJECT(reading, FIO_CLIP_UNSUPPORTED, __VA_ARGS__)

/* Points at bytes of the field until the next call. The clip is cut short if it lacks them. */
fio_status fio_peek(fio_reading *reading, uint64_t offset, uint64_t nbytes, const uint8_t **data);

/* The size of the ID3v2 tag that starts here, or 0. */
uint64_t fio_id3_nbytes(const uint8_t *data, uint64_t nbytes);

/* Each container calls this as soon as it knows them. */
fio_status fio_set_signal(fio_reading *reading, uint32_t rate, uint32_t n_channels);

/* Fills in the clip, which then has at least one sample. */
fio_status fio_parse_clip(fio_reading *reading);

/* Finds the first place whose mark in the container starts at or after `from` and before `stop`,
 * and sets *next beyond that mark's start. With none, *next is 0. */
typedef fio_status (*fio_finder)(fio_reading *reading, uint64_t from, uint64_t stop,
                                 fio_place *found, uint64_t *next);

/* The last place at or before the sample `first`, and the first one at or after `stop`. */
fio_status fio_find_places(fio_reading *reading, fio_finder find, int64_t first, int64_t stop,
                           fio_place *low, fio_place *high);

/* ---- A file for each container. Each parses the bytes from `start` to the field's end. */

fio_status fio_parse_wav(fio_reading *reading, uint64_t start);
fio_status fio_parse_flac(fio_reading *reading, uint64_t start);
fio_status fio_parse_ogg(fio_reading *reading, uint64_t start);
fio_status fio_parse_mp3(fio_reading *reading, uint64_t start, uint64_t stop);

/* ---- flac_frames.c */

/* What a frame's header says. */
typedef struct {
    int64_t number; /* of its first sample, as the stream counts */
    uint32_t n_samples, bits, header_nbytes;
    uint32_t pairing; /* below 8, the channels less one; else how two are stored together */
} fio_flac_frame;

/* Points at the samples of one channel after another. *nbytes is how much of `data` may be read,
 * and becomes the frame's size, or 0 if it is damaged or cut short. */
fio_status fio_decode_flac_frame(fio_reading *reading, const fio_flac_frame *frame,
                                 const uint8_t *data, uint64_t *nbytes, const int32_t **samples);

/* ---- libraries.c */

/* A file for libsndfile: `head`, then `body`, then zeros. */
typedef struct {
    const uint8_t *head, *body;
    uint64_t head_nbytes, body_nbytes, zeros_nbytes;
    uint64_t position; /* how far it has been read */
} fio_excerpt;

/* How many samples libsndfile expects of it. */
fio_status fio_count_excerpt(fio_reading *reading, fio_excerpt *excerpt, int64_t *count);

/* Mixes down `count` samples, after the first `skip`. If `skip` is negative, the samples start
 * that far before the excerpt's end. */
fio_status fio_decode_excerpt(fio_reading *reading, fio_excerpt *excerpt, int64_t skip,
                              int64_t count, float *out);

/* Gives `count` samples at the options' rate, after the first `skip`. */
fio_status fio_resample(fio_reading *reading, const float *in, int64_t n_in, int64_t skip,
                        int64_t count, float *out);

/* ---- kernels.c */

typedef enum { FIO_PCM_U8, FIO_PCM_16, FIO_PCM_24, FIO_PCM_32, FIO_PCM_F32, FIO_PCM_F64 } fio_pcm;

/* Interleaved channels to one. `channel` is as in fio_audio. False if a result is not finite. */
bool fio_mix_down(fio_pcm type, const uint8_t *in, uint32_t n_channels, int64_t channel,
                  size_t count, float *out);

/* The features of `count` samples, as mels by `width` frames. Zeros follow the samples: up to
 * `padded_count`, where they are mirrored, or for ever if that is 0. */
void fio_log_mel(const fio_mel_bank *bank, const float *samples, int64_t count,
                 int64_t padded_count, int64_t width, float *out);

#endif
