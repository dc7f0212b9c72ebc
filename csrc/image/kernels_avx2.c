/* The resizing kernels for AVX2. Bytes are widened in pairs, which one multiply-add then weighs. */
#include "image.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define TARGET __attribute__((target("avx2")))
#define LOAD(address) _mm256_loadu_si256((const __m256i *)(address))
#define STORE(address, value) _mm256_storeu_si256((__m256i *)(address), value)
#define IN_BOTH_LANES(...) _mm256_setr_epi8(__VA_ARGS__, __VA_ARGS__)

TARGET FIO_INLINE __m256i weighed(__m256i sums, __m256i pairs, __m256i weights)
{
    return _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, weights));
}

/* Each lane gets the bytes of that lane of the four sums, in turn. */
TARGET FIO_INLINE __m256i to_bytes(const __m256i sums[4], int shift)
{
    __m256i by = _mm256_set1_epi32(shift);
    return _mm256_packus_epi16(
        _mm256_packs_epi32(_mm256_srav_epi32(sums[0], by), _mm256_srav_epi32(sums[1], by)),
        _mm256_packs_epi32(_mm256_srav_epi32(sums[2], by), _mm256_srav_epi32(sums[3], by)));
}

TARGET FIO_INLINE void blend_rows(uint8_t *out, const uint8_t *rows, size_t nbytes, size_t stride,
                                  size_t n_rows, const int16_t *weights, int shift)
{
    const __m256i zero = _mm256_setzero_si256(), half = _mm256_set1_epi32(1 << (shift - 1));
    for (size_t next = 0; next < nbytes; next += 32) {
        size_t at = min_u64(next, nbytes - 32); /* The last step overlaps the one before. */
        __m256i sums[4] = {half, half, half, half};
        for (size_t t = 0; t < n_rows; t += 2) {
            __m256i upper = LOAD(rows + t * stride + at);
            __m256i lower = t + 1 < n_rows ? LOAD(rows + (t + 1) * stride + at) : zero;
            __m256i both = _mm256_set1_epi32((int)load_u32(weights + t));
            __m256i low = _mm256_unpacklo_epi8(upper, lower);
            __m256i high = _mm256_unpackhi_epi8(upper, lower);
            sums[0] = weighed(sums[0], _mm256_unpacklo_epi8(low, zero), both);
            sums[1] = weighed(sums[1], _mm256_unpackhi_epi8(low, zero), both);
            sums[2] = weighed(sums[2], _mm256_unpacklo_epi8(high, zero), both);
            sums[3] = weighed(sums[3], _mm256_unpackhi_epi8(high, zero), both);
        }
        STORE(out + at, to_bytes(sums, shift));
    }
}

TARGET static void blend_down(uint8_t *restrict out, const uint8_t *rows, size_t nbytes,
                              size_t stride, size_t n_rows, const int16_t *weights, int shift)
{
    /* The usual counts get loops of their own, which keep the weights in registers. */
    if (nbytes < 32)
        fio_image_portable.blend_down(out, rows, nbytes, stride, n_rows, weights, shift);
    else if (n_rows == 2)
        blend_rows(out, rows, nbytes, stride, 2, weights, shift);
    else if (n_rows == 3)
        blend_rows(out, rows, nbytes, stride, 3, weights, shift);
    else if (n_rows == 4)
        blend_rows(out, rows, nbytes, stride, 4, weights, shift);
    else
        blend_rows(out, rows, nbytes, stride, n_rows, weights, shift);
}

/* Eight outputs at a time. The lanes of the four sums hold outputs 0|2, 1|3, 4|6 and 5|7, as
 * loading the weights of four outputs leaves them. */
TARGET FIO_INLINE size_t blend_pixels(uint8_t *out, const uint8_t *row, fio_filter filter,
                                      size_t n_taps, size_t i)
{
    const __m256i first_two = IN_BOTH_LANES(0, -1, 4, -1, 1, -1, 5, -1, 2, -1, 6, -1, 3, -1, 7, -1);
    const __m256i last_two =
        IN_BOTH_LANES(8, -1, 12, -1, 9, -1, 13, -1, 10, -1, 14, -1, 11, -1, 15, -1);
    const __m256i half = _mm256_set1_epi32(1 << (filter.shift - 1));
    for (; i + 8 <= filter.count; i += 8) {
        __m256i sums[4] = {half, half, half, half};
        for (size_t t = 0; t < n_taps; t += 4)
            for (size_t k = 0; k < 4; k++) {
                const fio_reach *reaches = filter.reaches + i + k / 2 * 4 + k % 2;
                __m256i pixels =
                    _mm256_loadu2_m128i((const __m128i *)(row + 4 * (reaches[2].first + t)),
                                        (const __m128i *)(row + 4 * (reaches[0].first + t)));
                __m256i weights = LOAD(filter.weights + t * filter.count + 4 * (i + k / 2 * 4));
                sums[k] = weighed(sums[k], _mm256_shuffle_epi8(pixels, first_two),
                                  k % 2 ? _mm256_shuffle_epi32(weights, 0xAA)
                                        : _mm256_shuffle_epi32(weights, 0x00));
                sums[k] = weighed(sums[k], _mm256_shuffle_epi8(pixels, last_two),
                                  k % 2 ? _mm256_shuffle_epi32(weights, 0xFF)
                                        : _mm256_shuffle_epi32(weights, 0x55));
            }
        STORE(out + 4 * i, _mm256_permute4x64_epi64(to_bytes(sums, filter.shift), 0xD8));
    }
    return i;
}

TARGET static void blend_across(uint8_t *out, const uint8_t *row, const fio_filter *filter,
                                size_t from)
{
    from = filter->n_taps == 4 ? blend_pixels(out, row, *filter, 4, from)
                               : blend_pixels(out, row, *filter, filter->n_taps, from);
    if (from < filter->count) {
        _mm256_zeroupper();
        fio_image_portable.blend_across(out, row, filter, from);
    }
}

TARGET static void to_planes(uint8_t *out, size_t plane_nbytes, const uint8_t *pixels, size_t count)
{
    const __m256i by_color = IN_BOTH_LANES(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    const __m256i in_order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    if (count < 32) {
        fio_image_portable.to_planes(out, plane_nbytes, pixels, count);
        return;
    }
    for (size_t next = 0; next < count; next += 32) {
        size_t i = min_u64(next, count - 32);
        __m256i v[4];
        for (size_t k = 0; k < 4; k++)
            v[k] = _mm256_shuffle_epi8(LOAD(pixels + 4 * i + 32 * k), by_color);
        __m256i red_green[2] = {_mm256_unpacklo_epi32(v[0], v[1]),
                                _mm256_unpacklo_epi32(v[2], v[3])};
        __m256i planes[3] = {_mm256_unpacklo_epi64(red_green[0], red_green[1]),
                             _mm256_unpackhi_epi64(red_green[0], red_green[1]),
                             _mm256_unpacklo_epi64(_mm256_unpackhi_epi32(v[0], v[1]),
                                                   _mm256_unpackhi_epi32(v[2], v[3]))};
        for (size_t c = 0; c < 3; c++)
            STORE(out + c * plane_nbytes + i, _mm256_permutevar8x32_epi32(planes[c], in_order));
    }
}

TARGET static void to_triples(uint8_t *out, const uint8_t *pixels, size_t count)
{
    const __m256i squeeze = IN_BOTH_LANES(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1);
    const __m256i joined = _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 3, 7);
    size_t i = 0;
    for (; 3 * i + 32 <= 3 * count; i += 8) /* Each store spills 8 bytes onto the next. */
        STORE(out + 3 * i, _mm256_permutevar8x32_epi32(
                               _mm256_shuffle_epi8(LOAD(pixels + 4 * i), squeeze), joined));
    _mm256_zeroupper();
    fio_image_portable.to_triples(out + 3 * i, pixels + 4 * i, count - i);
}

#include "loops.h"

const fio_image_kernels fio_image_avx2 = {
    blend_down,       blend_across,     to_planes, to_triples, normalize,
    blend_with_level, blend_with_greys, sum_greys, turn_hues,  from_planes};
#endif
