/* The tables for Whisper's features: a Hann window, and Slaney's triangles of equal area. */
#include "audio.h"

#include <math.h>

/* The mel scale is linear up to here, and then logarithmic. */
#define KNEE_HZ 1000.0
#define KNEE_MEL 15.0
#define LOG_STEP (log(6.4) / 27)

static double edge_hz(int32_t n_mels, int32_t edge)
{
    double top = KNEE_MEL + log(FIO_MEL_RATE / 2 / KNEE_HZ) / LOG_STEP;
    double mel = top * edge / (n_mels + 1);
    return mel < KNEE_MEL ? mel * KNEE_HZ / KNEE_MEL : KNEE_HZ * exp((mel - KNEE_MEL) * LOG_STEP);
}

void fio_mel_bank_init(fio_mel_bank *bank, int32_t n_mels)
{
    *bank = (fio_mel_bank){.n_mels = n_mels};
    for (int k = 0; k < FIO_MEL_WINDOW; k++) {
        double angle = -2 * M_PI * k / FIO_MEL_WINDOW;
        bank->cosines[k] = (float)cos(angle);
        bank->sines[k] = (float)sin(angle);
        bank->window[k] = (float)(0.5 - 0.5 * cos(angle));
    }
    float *weight = bank->weights;
    for (int32_t m = 0; m < n_mels; m++) {
        double low = edge_hz(n_mels, m), peak = edge_hz(n_mels, m + 1);
        double high = edge_hz(n_mels, m + 2);
        /* The first bin and the last lie on the outer edges, and so weigh nothing. */
        for (int bin = 1; bin < FIO_MEL_WINDOW / 2; bin++) {
            double hz = (double)bin * FIO_MEL_RATE / FIO_MEL_WINDOW;
            if (hz <= low || hz >= high)
                continue;
            if (!bank->n_bins[m]++)
                bank->first_bins[m] = (uint16_t)bin;
            double height = fmin((hz - low) / (peak - low), (high - hz) / (high - peak));
            *weight++ = (float)(height * 2 / (high - low));
        }
    }
}
