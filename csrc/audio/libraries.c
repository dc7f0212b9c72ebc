/*
 * Calls a libsndfile and a soxr that are already loaded. So that no header is needed to build, the
 * types below restate those of their public interfaces.
 */
#include "audio.h"

#include <inttypes.h>
#include <stdio.h>

#define MODE_READ 0x10
#define CHUNK_FLOATS 8192 /* decoded at once, where they must be mixed down or dropped */
#define FED_SAMPLES 32768 /* soxr copies all that it is given, which is quicker while in cache */
#define N_ZEROS 1024
#define LONG_SAMPLES 65536 /* from which on larger FFTs repay the time that they take to set up */

typedef struct {
    int64_t n_samples;
    int rate, n_channels, format, n_sections, is_seekable;
} sound_info;

typedef struct {
    int64_t (*size)(void *);
    int64_t (*seek)(int64_t offset, int whence, void *);
    int64_t (*read)(void *out, int64_t nbytes, void *);
    int64_t (*write)(const void *, int64_t, void *);
    int64_t (*tell)(void *);
} virtual_io;

typedef struct {
    unsigned log2_least_fft, log2_large_fft, coefficient_kbytes, n_threads;
    void *reserved;
    unsigned long flags;
} runtime_spec;

typedef struct {
    void *(*open)(virtual_io *, int mode, sound_info *, void *argument);
    int64_t (*read)(void *sound, float *out, int64_t n_samples);
    int (*error)(void *sound);
    int (*close)(void *sound);
    /* With no specifications, it takes and gives floats, at the quality "HQ". */
    void *(*create)(double from_rate, double to_rate, unsigned n_channels, const char **error,
                    const void *io, const void *quality, const runtime_spec *runtime);
    const char *(*process)(void *resampler, const void *in, size_t n_in, size_t *n_taken, void *out,
                           size_t n_out, size_t *n_given);
    void (*destroy)(void *resampler);
} functions;

const char *const fio_audio_function_names[FIO_N_AUDIO_FUNCTIONS] = {
    "sf_open_virtual", "sf_readf_float", "sf_error",    "sf_close",
    "soxr_create",     "soxr_process",   "soxr_delete",
};
_Static_assert(sizeof(functions) == sizeof fio_audio_function_names, "a name for each function");

static functions functions_of(const fio_reading *reading)
{
    functions call;
    memcpy(&call, reading->options->functions, sizeof call);
    return call;
}

/* ---- An excerpt as a file */

static int64_t excerpt_size(void *argument)
{
    const fio_excerpt *excerpt = argument;
    return (int64_t)(excerpt->head_nbytes + excerpt->body_nbytes + excerpt->zeros_nbytes);
}

static int64_t excerpt_tell(void *argument) { return (int64_t)((fio_excerpt *)argument)->position; }

static int64_t excerpt_seek(int64_t offset, int whence, void *argument)
{
    int64_t base = whence == SEEK_CUR ? excerpt_tell(argument)
                 : whence == SEEK_END ? excerpt_size(argument)
                                      : 0;
    if (__builtin_add_overflow(base, offset, &offset) || offset < 0)
        return -1;
    ((fio_excerpt *)argument)->position = (uint64_t)offset;
    return offset;
}

static int64_t excerpt_read(void *out, int64_t nbytes, void *argument)
{
    fio_excerpt *excerpt = argument;
    uint64_t start = excerpt->position, body_stop = excerpt->head_nbytes + excerpt->body_nbytes;
    uint64_t end = (uint64_t)excerpt_size(excerpt);
    uint64_t stop = min_u64(start + (uint64_t)max_i64(nbytes, 0), end), at = start;
    for (uint64_t step; at < stop; at += step) {
        uint8_t *to = (uint8_t *)out + (at - start);
        if (at < excerpt->head_nbytes)
            memcpy(to, excerpt->head + at, step = min_u64(stop, excerpt->head_nbytes) - at);
        else if (at < body_stop)
            memcpy(to, excerpt->body + (at - excerpt->head_nbytes),
                   step = min_u64(stop, body_stop) - at);
        else
            memset(to, 0, step = stop - at);
    }
    excerpt->position = at;
    return (int64_t)(at - start);
}

/* Why it could not be opened is kept in a global, which another thread may be writing. */
static fio_status open_excerpt(fio_reading *reading, fio_excerpt *excerpt, void **sound,
                               int64_t *count)
{
    virtual_io io = {excerpt_size, excerpt_seek, excerpt_read, NULL, excerpt_tell};
    sound_info info = {0};
    if (!(*sound = functions_of(reading).open(&io, MODE_READ, &info, excerpt)))
        return DAMAGED(reading, "libsndfile rejects its headers");
    *count = info.n_samples;
    if (info.rate == (int)reading->clip->rate && info.n_channels == (int)reading->clip->n_channels)
        return FIO_OK;
    functions_of(reading).close(*sound);
    return DAMAGED(reading, "its headers disagree on its rate or its channels");
}

fio_status fio_count_excerpt(fio_reading *reading, fio_excerpt *excerpt, int64_t *count)
{
    void *sound;
    TRY(open_excerpt(reading, excerpt, &sound, count));
    functions_of(reading).close(sound);
    return FIO_OK;
}

/* Without `out`, the samples are dropped. */
static bool read_samples(fio_reading *reading, void *sound, int64_t count, float *out)
{
    functions call = functions_of(reading);
    uint32_t n_channels = reading->clip->n_channels;
    float chunk[CHUNK_FLOATS];
    bool is_direct = out && n_channels == 1;
    for (int64_t done = 0, step; done < count; done += step) {
        step = min_i64(count - done, is_direct ? count : CHUNK_FLOATS / n_channels);
        /* Each read clears the error of the one before it. */
        if (call.read(sound, is_direct ? out : chunk, step) != step || call.error(sound))
            return false;
        if (out && !is_direct)
            fio_mix_down(FIO_PCM_F32, (const uint8_t *)chunk, n_channels, reading->options->channel,
                         (size_t)step, out + done);
    }
    return true;
}

fio_status fio_decode_excerpt(fio_reading *reading, fio_excerpt *excerpt, int64_t skip,
                              int64_t count, float *out)
{
    void *sound;
    int64_t n_samples;
    TRY(open_excerpt(reading, excerpt, &sound, &n_samples));
    if (skip < 0)
        skip += max_i64(n_samples, 0);
    bool is_whole = skip >= 0 && reading->clip->n_channels <= CHUNK_FLOATS
                 && read_samples(reading, sound, skip, NULL)
                 && read_samples(reading, sound, count, out);
    functions_of(reading).close(sound);
    return is_whole ? FIO_OK
                    : REJECT(reading, FIO_CLIP_DAMAGED,
                             "the clip is damaged or cut short: it does not decode to all the"
                             " samples that it claims");
}

/* ---- Resampling */

fio_status fio_resample(fio_reading *reading, const float *in, int64_t n_in, int64_t skip,
                        int64_t count, float *out)
{
    functions call = functions_of(reading);
    const char *error = NULL;
    runtime_spec larger = {12, 17, 400, 1, NULL, 0}; /* All but the first are soxr's defaults. */
    void *resampler = call.create(reading->clip->rate, reading->options->rate, 1, &error, NULL,
                                  NULL, n_in >= LONG_SAMPLES ? &larger : NULL);
    if (!resampler)
        return FIO_NO_MEMORY;
    /* It is never flushed, which would have it round the length in its own way. It gets zeros. */
    static const float zeros[N_ZEROS];
    for (int64_t n_fed = 0, done = -skip; done < count && !error;) {
        size_t n_taken = 0, n_given = 0;
        bool has_more = n_fed < n_in;
        size_t n_offered = (size_t)(has_more ? min_i64(n_in - n_fed, FED_SAMPLES) : N_ZEROS);
        size_t room = (size_t)(done < 0 ? min_i64(-done, count) : count - done);
        error = call.process(resampler, has_more ? in + n_fed : zeros, n_offered, &n_taken,
                             out + max_i64(done, 0), room, &n_given);
        n_fed += (int64_t)n_taken;
        done += (int64_t)n_given;
    }
    call.destroy(resampler);
    return error ? FIO_NO_MEMORY : FIO_OK; /* It has no other way to fail. */
}
