/* The resizing kernels for NEON. No weight is negative, so they are read as unsigned. */
#include "image.h"

#if defined(__aarch64__)
#include <arm_neon.h>

FIO_INLINE uint8x8_t to_bytes(uint32x4_t low, uint32x4_t high, int shift)
{
    int32x4_t right = vdupq_n_s32(-shift);
    return vqmovn_u16(
        vcombine_u16(vqmovn_u32(vrshlq_u32(low, right)), vqmovn_u32(vrshlq_u32(high, right))));
}

static void blend_down(uint8_t *out, const uint8_t *rows, size_t nbytes, size_t stride,
                       size_t n_rows, const int16_t *weights, int shift)
{
    if (nbytes < 16) {
        fio_image_portable.blend_down(out, rows, nbytes, stride, n_rows, weights, shift);
        return;
    }
    for (size_t next = 0; next < nbytes; next += 16) {
        size_t at = min_u64(next, nbytes - 16); /* The last step overlaps the one before. */
        uint32x4_t sums[4] = {vdupq_n_u32(0), vdupq_n_u32(0), vdupq_n_u32(0), vdupq_n_u32(0)};
        for (size_t t = 0; t < n_rows; t++) {
            uint8x16_t bytes = vld1q_u8(rows + t * stride + at);
            uint16x8_t low = vmovl_u8(vget_low_u8(bytes)), high = vmovl_high_u8(bytes);
            uint16x8_t weight = vdupq_n_u16((uint16_t)weights[t]);
            sums[0] = vmlal_u16(sums[0], vget_low_u16(low), vget_low_u16(weight));
            sums[1] = vmlal_high_u16(sums[1], low, weight);
            sums[2] = vmlal_u16(sums[2], vget_low_u16(high), vget_low_u16(weight));
            sums[3] = vmlal_high_u16(sums[3], high, weight);
        }
        vst1q_u8(out + at,
                 vcombine_u8(to_bytes(sums[0], sums[1], shift), to_bytes(sums[2], sums[3], shift)));
    }
}

FIO_INLINE uint32x4_t add_four(uint32x4_t sum, const uint8_t *pixels, const int16_t *four_weights)
{
    uint8x16_t bytes = vld1q_u8(pixels);
    uint16x8_t low = vmovl_u8(vget_low_u8(bytes)), high = vmovl_high_u8(bytes);
    uint16x4_t weights = vreinterpret_u16_s16(vld1_s16(four_weights));
    sum = vmlal_lane_u16(sum, vget_low_u16(low), weights, 0);
    sum = vmlal_high_lane_u16(sum, low, weights, 1);
    sum = vmlal_lane_u16(sum, vget_low_u16(high), weights, 2);
    return vmlal_high_lane_u16(sum, high, weights, 3);
}

static void blend_across(uint8_t *out, const uint8_t *row, const fio_filter *whole, size_t i)
{
    const fio_filter filter = *whole; /* which no store can then change */
    for (; i + 4 <= filter.count; i += 4) {
        uint32x4_t sums[4] = {vdupq_n_u32(0), vdupq_n_u32(0), vdupq_n_u32(0), vdupq_n_u32(0)};
        for (size_t t = 0; t < filter.n_taps; t += 4)
            for (size_t k = 0; k < 4; k++)
                sums[k] = add_four(sums[k], row + 4 * (filter.reaches[i + k].first + t),
                                   filter.weights + t * filter.count + 4 * (i + k));
        vst1q_u8(out + 4 * i, vcombine_u8(to_bytes(sums[0], sums[1], filter.shift),
                                          to_bytes(sums[2], sums[3], filter.shift)));
    }
    fio_image_portable.blend_across(out, row, whole, i);
}

static void to_planes(uint8_t *out, size_t plane_nbytes, const uint8_t *pixels, size_t count)
{
    size_t i = 0;
    for (; i + 16 <= count; i += 16) {
        uint8x16x4_t colors = vld4q_u8(pixels + 4 * i);
        for (size_t c = 0; c < 3; c++)
            vst1q_u8(out + c * plane_nbytes + i, colors.val[c]);
    }
    fio_image_portable.to_planes(out + i, plane_nbytes, pixels + 4 * i, count - i);
}

static void to_triples(uint8_t *out, const uint8_t *pixels, size_t count)
{
    size_t i = 0;
    for (; i + 16 <= count; i += 16) {
        uint8x16x4_t colors = vld4q_u8(pixels + 4 * i);
        vst3q_u8(out + 3 * i, ((uint8x16x3_t){{colors.val[0], colors.val[1], colors.val[2]}}));
    }
    fio_image_portable.to_triples(out + 3 * i, pixels + 4 * i, count - i);
}

#define TARGET
#include "loops.h"

const fio_image_kernels fio_image_neon = {
    blend_down,       blend_across,     to_planes, to_triples, normalize,
    blend_with_level, blend_with_greys, sum_greys, turn_hues,  from_planes};
#endif
