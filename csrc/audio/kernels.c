/* The loops over samples. They are plain C, which is compiled once more for AVX2. */
#include "audio.h"

#include "log_mel.h"

FIO_INLINE size_t pcm_nbytes(fio_pcm type)
{
    return type == FIO_PCM_F64 ? 8 : type == FIO_PCM_F32 ? 4 : (size_t)type + 1;
}

FIO_INLINE float sample_of(fio_pcm type, const uint8_t *at)
{
    float single;
    double wide;
    switch (type) {
    case FIO_PCM_U8:
        return (float)(*at - 128) * 0x1p-7f;
    case FIO_PCM_16:
        return (float)(int16_t)load_u16(at) * 0x1p-15f;
    case FIO_PCM_24:
        return (float)((int8_t)at[2] * 65536 + (at[1] << 8 | at[0])) * 0x1p-23f;
    case FIO_PCM_32:
        return (float)(int32_t)load_u32(at) * 0x1p-31f;
    case FIO_PCM_F32:
        return *(float *)memcpy(&single, at, sizeof single);
    default:
        return (float)*(double *)memcpy(&wide, at, sizeof wide);
    }
}

/* The mean of the first n_mixed of every n_channels. */
FIO_INLINE bool mix(fio_pcm type, const uint8_t *restrict in, size_t n_channels, size_t n_mixed,
                    size_t count, float *restrict out)
{
    uint32_t is_bad = 0;
    for (size_t i = 0; i < count; i++) {
        float sum = sample_of(type, in + i * n_channels * pcm_nbytes(type));
        for (size_t c = 1; c < n_mixed; c++)
            sum += sample_of(type, in + (i * n_channels + c) * pcm_nbytes(type));
        out[i] = sum / (float)n_mixed;
        is_bad |= type >= FIO_PCM_F32 && !(fabsf(sum) <= FLT_MAX);
    }
    return !is_bad;
}

/* Constant numbers of channels are what let the compiler make vector code. */
FIO_INLINE bool mix_type(fio_pcm type, const uint8_t *in, uint32_t n_channels, int64_t channel,
                         size_t count, float *out)
{
    if (n_channels == 1)
        return mix(type, in, 1, 1, count, out);
    if (n_channels == 2 && channel < 0 && (type == FIO_PCM_16 || type == FIO_PCM_F32))
        return mix(type, in, 2, 2, count, out);
    return mix(type, in + max_i64(channel, 0) * pcm_nbytes(type), n_channels,
               channel < 0 ? n_channels : 1, count, out);
}

FIO_INLINE bool mix_down(fio_pcm type, const uint8_t *in, uint32_t n_channels, int64_t channel,
                         size_t count, float *out)
{
    switch (type) {
    case FIO_PCM_U8:
        return mix_type(FIO_PCM_U8, in, n_channels, channel, count, out);
    case FIO_PCM_16:
        return mix_type(FIO_PCM_16, in, n_channels, channel, count, out);
    case FIO_PCM_24:
        return mix_type(FIO_PCM_24, in, n_channels, channel, count, out);
    case FIO_PCM_32:
        return mix_type(FIO_PCM_32, in, n_channels, channel, count, out);
    case FIO_PCM_F32:
        return mix_type(FIO_PCM_F32, in, n_channels, channel, count, out);
    default:
        return mix_type(FIO_PCM_F64, in, n_channels, channel, count, out);
    }
}

#if defined(__x86_64__)
#define TARGET __attribute__((target("avx2")))
#else
#define TARGET /* The portable code is vector code already. */
#endif

TARGET static bool mix_down_avx2(fio_pcm type, const uint8_t *in, uint32_t n_channels,
                                 int64_t channel, size_t count, float *out)
{
    return mix_down(type, in, n_channels, channel, count, out);
}

TARGET static void log_mel_avx2(const fio_mel_bank *bank, const float *samples, int64_t count,
                                int64_t padded_count, int64_t width, float *out)
{
    log_mel(bank, samples, count, padded_count, width, out);
}

bool fio_mix_down(fio_pcm type, const uint8_t *in, uint32_t n_channels, int64_t channel,
                  size_t count, float *out)
{
    return fio_active.vectors == FIO_AVX2 ? mix_down_avx2(type, in, n_channels, channel, count, out)
                                          : mix_down(type, in, n_channels, channel, count, out);
}

void fio_log_mel(const fio_mel_bank *bank, const float *samples, int64_t count,
                 int64_t padded_count, int64_t width, float *out)
{
    if (fio_active.vectors == FIO_AVX2)
        log_mel_avx2(bank, samples, count, padded_count, width, out);
    else
        log_mel(bank, samples, count, padded_count, width, out);
}
