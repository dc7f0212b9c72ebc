/*
 * Whisper's log-mel features, for kernels.c to compile. Each lane of a vector is another frame, so
 * no step moves numbers between lanes. Frames that hold only padding are not transformed.
 */
#include <float.h>
#include <math.h>

#define LANES 8
#define HALF (FIO_MEL_WINDOW / 2)
#define SPANNED_HOPS (LANES + 2) /* that the frames of one vector lie in */
#define LEAST_POWER 1e-10f
#define LEAST_LOG -10.0f
#define LOG_RANGE 8.0f /* below a row's largest value */

typedef float lanes __attribute__((vector_size(4 * LANES)));
typedef int32_t int_lanes __attribute__((vector_size(4 * LANES)));
typedef struct {
    lanes re, im;
} complex_lanes;

/* Macros, since a function that takes vectors has another convention with AVX than without. */
#define SUM(a, b) ((complex_lanes){(a).re + (b).re, (a).im + (b).im})
#define DIFFERENCE(a, b) ((complex_lanes){(a).re - (b).re, (a).im - (b).im})
#define MINUS_I_TIMES(a) ((complex_lanes){(a).im, -(a).re})
#define BLEND(a, x, b, y) \
    ((complex_lanes){(a).re * (x) + (b).re * (y), (a).im * (x) + (b).im * (y)})
#define TURNED(a, c, s) ((complex_lanes){(a).re * (c) - (a).im * (s), (a).re * (s) + (a).im * (c)})
#define LARGER(a, b) ((lanes)((((a) > (b)) & (int_lanes)(a)) | (~((a) > (b)) & (int_lanes)(b))))

FIO_INLINE void transform_4(const complex_lanes *x, size_t step, complex_lanes *y)
{
    complex_lanes a = SUM(x[0], x[2 * step]), b = DIFFERENCE(x[0], x[2 * step]);
    complex_lanes c = SUM(x[step], x[3 * step]), d = DIFFERENCE(x[step], x[3 * step]);
    y[0] = SUM(a, c);
    y[1] = SUM(b, MINUS_I_TIMES(d));
    y[2] = DIFFERENCE(a, c);
    y[3] = DIFFERENCE(b, MINUS_I_TIMES(d));
}

FIO_INLINE void transform_5(const complex_lanes *x, size_t step, complex_lanes *y)
{
    /* The cosines and sines of a fifth of a turn, and of two. */
    const float c1 = 0.309016994f, c2 = -0.809016994f, s1 = 0.951056516f, s2 = 0.587785252f;
    complex_lanes a = SUM(x[step], x[4 * step]), b = SUM(x[2 * step], x[3 * step]);
    complex_lanes c = DIFFERENCE(x[step], x[4 * step]), d = DIFFERENCE(x[2 * step], x[3 * step]);
    complex_lanes even_1 = SUM(x[0], BLEND(a, c1, b, c2)), odd_1 = BLEND(c, s1, d, s2);
    complex_lanes even_2 = SUM(x[0], BLEND(a, c2, b, c1)), odd_2 = BLEND(c, s2, d, -s1);
    y[0] = SUM(x[0], SUM(a, b));
    y[1] = SUM(even_1, MINUS_I_TIMES(odd_1));
    y[2] = SUM(even_2, MINUS_I_TIMES(odd_2));
    y[3] = DIFFERENCE(even_2, MINUS_I_TIMES(odd_2));
    y[4] = DIFFERENCE(even_1, MINUS_I_TIMES(odd_1));
}

/* One pass of Stockham's FFT of HALF points. `stride` is the product of the earlier radices. */
FIO_INLINE void fft_pass(const fio_mel_bank *bank, size_t radix, size_t stride,
                         const complex_lanes *restrict in, complex_lanes *restrict out)
{
    size_t step = HALF / radix;
    for (size_t p = 0; p < step / stride; p++)
        for (size_t q = 0; q < stride; q++) {
            const complex_lanes *x = in + p * stride + q;
            complex_lanes y[5], *to = out + p * radix * stride + q;
            if (radix == 5) {
                transform_5(x, step, y);
            } else if (radix == 4) {
                transform_4(x, step, y);
            } else {
                y[0] = SUM(x[0], x[step]);
                y[1] = DIFFERENCE(x[0], x[step]);
            }
            for (size_t k = 0; k < radix; k++) {
                size_t angle = 2 * p * k * stride;
                to[k * stride] = k && step > stride
                                   ? TURNED(y[k], bank->cosines[angle], bank->sines[angle])
                                   : y[k];
            }
        }
}

/* The power in each bin but the first, of the frames that start at each hop of `samples`. */
FIO_INLINE void power_spectra(const fio_mel_bank *bank, const float *samples, lanes *power)
{
    float by_phase[FIO_MEL_HOP][SPANNED_HOPS];
    for (size_t phase = 0; phase < FIO_MEL_HOP; phase++)
        for (size_t hop = 0; hop < SPANNED_HOPS; hop++)
            by_phase[phase][hop] = samples[hop * FIO_MEL_HOP + phase];
    /* The even samples are the real parts of a transform of half the size. */
    complex_lanes z[HALF], other[HALF];
    for (size_t hop = 0, k = 0; k < HALF; hop++)
        for (size_t phase = 0; phase < FIO_MEL_HOP && k < HALF; phase += 2, k++) {
            lanes even, odd;
            memcpy(&even, &by_phase[phase][hop], sizeof even);
            memcpy(&odd, &by_phase[phase + 1][hop], sizeof odd);
            z[k] = (complex_lanes){even * bank->window[2 * k], odd * bank->window[2 * k + 1]};
        }
    fft_pass(bank, 5, 1, z, other);
    fft_pass(bank, 5, 5, other, z);
    fft_pass(bank, 2, 25, z, other);
    fft_pass(bank, 4, 50, other, z);
    for (size_t k = 1; k <= HALF / 2; k++) {
        complex_lanes even = {z[k].re + z[HALF - k].re, z[k].im - z[HALF - k].im};
        complex_lanes odd = {z[k].im + z[HALF - k].im, z[HALF - k].re - z[k].re};
        odd = TURNED(odd, bank->cosines[k], bank->sines[k]);
        complex_lanes low = SUM(even, odd), high = DIFFERENCE(even, odd);
        power[k] = (low.re * low.re + low.im * low.im) * 0.25f;
        power[HALF - k] = (high.re * high.re + high.im * high.im) * 0.25f;
    }
}

/* Of positive numbers: each is a power of two times one near 1, whose series is short. */
FIO_INLINE void take_log10(lanes *x)
{
    const int32_t root_of_half = 0x3F3504F3;
    int_lanes exponent = ((int_lanes)*x - root_of_half) >> 23;
    lanes near_1 = (lanes)((int_lanes)*x - exponent * (1 << 23));
    lanes s = (near_1 - 1) / (near_1 + 1), square = s * s;
    lanes series = 1 + square * (1 / 3.0f + square * (1 / 5.0f + square * (1 / 7.0f)));
    *x = __builtin_convertvector(exponent, lanes) * 0.301029996f + s * series * 0.868588964f;
}

FIO_INLINE void log_mel(const fio_mel_bank *bank, const float *samples, int64_t count,
                        int64_t padded_count, int64_t width, float *out)
{
    int64_t n_frames = (count + HALF + FIO_MEL_HOP - 1) / FIO_MEL_HOP; /* that reach a sample */
    if (padded_count)
        n_frames = min_i64(n_frames, padded_count / FIO_MEL_HOP);
    int64_t n_kept = min_i64(n_frames, width);
    const lanes least = (lanes){0} + LEAST_POWER;
    lanes largest = least, power[HALF];
    for (int64_t frame = 0; frame < n_frames; frame += LANES) {
        float edge[SPANNED_HOPS * FIO_MEL_HOP];
        int64_t start = frame * FIO_MEL_HOP - HALF;
        bool is_inside = start >= 0 && start + SPANNED_HOPS * FIO_MEL_HOP <= count;
        for (int64_t k = 0; !is_inside && k < SPANNED_HOPS * FIO_MEL_HOP; k++) {
            int64_t at = llabs(start + k);
            at = padded_count && at >= padded_count ? 2 * (padded_count - 1) - at : at;
            edge[k] = at >= 0 && at < count ? samples[at] : 0;
        }
        power_spectra(bank, is_inside ? samples + start : edge, power);
        int_lanes is_used =
            (int_lanes){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)min_i64(n_frames - frame, LANES);
        const float *weight = bank->weights;
        for (int32_t m = 0; m < bank->n_mels; m++) {
            lanes sum = {0};
            for (int k = 0; k < bank->n_bins[m]; k++)
                sum += power[bank->first_bins[m] + k] * *weight++;
            sum = (lanes)((int_lanes)sum & is_used);
            sum = LARGER(sum, least);
            largest = LARGER(largest, sum);
            take_log10(&sum);
            if (frame + LANES <= n_kept)
                memcpy(out + m * width + frame, &sum, sizeof sum);
            else if (frame < n_kept)
                memcpy(out + m * width + frame, &sum, (size_t)(n_kept - frame) * sizeof *out);
        }
    }
    take_log10(&largest);
    float lowest = LEAST_LOG;
    for (int lane = 0; lane < LANES; lane++)
        lowest = fmaxf(lowest, largest[lane] - LOG_RANGE);
    for (float *row = out; row < out + bank->n_mels * width; row += width) {
        for (int64_t k = 0; k < n_kept; k++)
            row[k] = ((row[k] > lowest ? row[k] : lowest) + 4) / 4;
        for (int64_t k = n_kept; k < width; k++)
            row[k] = (lowest + 4) / 4;
    }
}
