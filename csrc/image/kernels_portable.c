/* The resizing kernels in plain C. The vector ones leave their last few pixels to these. */
#include "image.h"

#define BLOCK_NBYTES 256

FIO_INLINE uint8_t rounded(int32_t sum, int shift)
{
    sum = (sum + (1 << (shift - 1))) >> shift;
    return (uint8_t)(sum < 255 ? sum : 255);
}

static void blend_down(uint8_t *out, const uint8_t *rows, size_t nbytes, size_t stride,
                       size_t n_rows, const int16_t *weights, int shift)
{
    for (size_t at = 0; at < nbytes; at += BLOCK_NBYTES) {
        int32_t sums[BLOCK_NBYTES] = {0};
        size_t count = min_u64(nbytes - at, BLOCK_NBYTES);
        for (size_t t = 0; t < n_rows; t++)
            for (size_t k = 0; k < count; k++)
                sums[k] += weights[t] * rows[t * stride + at + k];
        for (size_t k = 0; k < count; k++)
            out[at + k] = rounded(sums[k], shift);
    }
}

static void blend_across(uint8_t *out, const uint8_t *row, const fio_filter *filter, size_t from)
{
    for (size_t i = from; i < filter->count; i++) {
        const uint8_t *pixels = row + 4 * (size_t)filter->reaches[i].first;
        int32_t sums[4] = {0};
        for (size_t t = 0; t < (size_t)filter->reaches[i].count; t++)
            for (size_t c = 0; c < 4; c++)
                sums[c] +=
                    filter->weights[4 * (t / 4 * filter->count + i) + t % 4] * pixels[4 * t + c];
        for (size_t c = 0; c < 4; c++)
            out[4 * i + c] = rounded(sums[c], filter->shift);
    }
}

static void to_planes(uint8_t *out, size_t plane_nbytes, const uint8_t *pixels, size_t count)
{
    for (size_t c = 0; c < 3; c++)
        for (size_t i = 0; i < count; i++)
            out[c * plane_nbytes + i] = (uint8_t)(load_u32(pixels + 4 * i) >> 8 * c);
}

static void to_triples(uint8_t *out, const uint8_t *pixels, size_t count)
{
    for (size_t i = 0; i < count; i++)
        memcpy(out + 3 * i, pixels + 4 * i, 3);
}

#define TARGET
#include "loops.h"

const fio_image_kernels fio_image_portable = {
    blend_down,       blend_across,     to_planes, to_triples, normalize,
    blend_with_level, blend_with_greys, sum_greys, turn_hues,  from_planes};
