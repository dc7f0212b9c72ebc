/* The decoder of audio, for outputs of the mode FIO_DECODE. */
#ifndef FASTIO_AUDIO_H
#define FASTIO_AUDIO_H

#include "fastio.h"

#pragma GCC visibility push(default)

#define FIO_N_AUDIO_FUNCTIONS 7
#define FIO_LEAST_RATE 100

/* The functions of libsndfile and of soxr that the decoder calls. */
extern const char *const fio_audio_function_names[FIO_N_AUDIO_FUNCTIONS];

#define FIO_MEL_RATE 16000
#define FIO_MEL_WINDOW 400
#define FIO_MEL_HOP 160
#define FIO_MAX_MELS 256

/* What Whisper's log-mel features are computed with. */
typedef struct {
    int32_t n_mels;
    /* private */
    float window[FIO_MEL_WINDOW];
    float cosines[FIO_MEL_WINDOW], sines[FIO_MEL_WINDOW];    /* of a whole turn backwards */
    uint16_t first_bins[FIO_MAX_MELS], n_bins[FIO_MAX_MELS]; /* of each filter */
    float weights[FIO_MEL_WINDOW + 2]; /* of each filter in turn; a bin is in at most two */
} fio_mel_bank;

/* n_mels is from 1 to FIO_MAX_MELS. */
void fio_mel_bank_init(fio_mel_bank *bank, int32_t n_mels);

/* Which part is taken of a clip that is too long. */
typedef enum { FIO_KEEP_ALL, FIO_KEEP_START, FIO_KEEP_CENTER, FIO_KEEP_RANDOM } fio_audio_crop;

typedef struct {
    uint64_t samples;        /* of one row, both as stored and once it is resampled */
    uint64_t channels, rate; /* as stored */
} fio_audio_limits;

/* The options of an output of fio_audio_decoder, which must not share its jobs with another. Its
 * items are floats, and its FIO_CROPS are the int64 number of each row's first sample. */
typedef struct {
    int32_t rate;      /* at least FIO_LEAST_RATE */
    int64_t channel;   /* -1 for the mean of all */
    int64_t n_samples; /* the most that a row has; 0 for no bound */
    fio_audio_crop crop;
    uint64_t stream; /* sets this output's random choices apart from the others' */
    /* How many outputs after this one lie those of a segment's seconds, as float64; 0 for none. */
    uint32_t start_after, duration_after;
    /* With n_mels of 0, a row is samples. Else it is mels by frames, with its own padding. */
    fio_mel_bank bank;
    fio_audio_limits limits;
    void *functions[FIO_N_AUDIO_FUNCTIONS]; /* of libraries that are never unloaded */
} fio_audio;

typedef enum {
    FIO_CLIP_SOUND,
    FIO_CLIP_DAMAGED,
    FIO_CLIP_UNSUPPORTED,
    FIO_CLIP_MISFIT,       /* it is sound, but not what the options ask for */
    FIO_CLIP_PAST_SAMPLES, /* `cause` is then what is past that limit */
    FIO_CLIP_PAST_CHANNELS,
    FIO_CLIP_PAST_RATE,
} fio_clip_state;

#define FIO_CAUSE_NBYTES 192

/* The start of a job's note. */
typedef struct {
    fio_clip_state state;
    char cause[FIO_CAUSE_NBYTES];
} fio_verdict;

/* It measures every job, a bad one as empty, so that the others are decoded without the caller. It
 * then declines to decode the bad ones, whose verdicts say why. */
extern const fio_decoder fio_audio_decoder;

/* A row is one float64: the clip's seconds. It reads only `limits` and `functions` of the options,
 * and declines likewise. */
extern const fio_decoder fio_duration_decoder;

#pragma GCC visibility pop

#endif
