/*
 * CRC32C by folding 64 bytes at a time, on the very registers that carry the copy.
 *
 * Zeros ahead of a message leave a zero state unchanged. So the odd bytes are taken first, as the
 * end of a block of zeros, and no loop is needed for a tail.
 */
#include "internal.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define TARGET __attribute__((target("avx512f,avx512bw,avx512vl,avx512vbmi2,vpclmulqdq,sse4.2")))

static uint32_t (*short_crc)(uint32_t, const uint8_t *, size_t);
static uint64_t by_one_block[2], by_two_blocks[2], to_last_lane[8];

/* The multipliers that move the two halves of a 16-byte lane this far on. */
static void set_distance(uint64_t *pair, uint64_t nbytes)
{
    pair[0] = fio_crc_power(8 * nbytes + 31);
    pair[1] = fio_crc_power(8 * nbytes - 33);
}

TARGET FIO_INLINE __m512i fold(__m512i sum, __m512i distance, __m512i next)
{
    return _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(sum, distance, 0x00),
                                     _mm512_clmulepi64_epi128(sum, distance, 0x11), next, 0x96);
}

TARGET FIO_INLINE __m512i take(bool copy, uint8_t *out, const uint8_t *data, size_t at)
{
    __m512i block = _mm512_loadu_si512(data + at);
    if (copy)
        _mm512_storeu_si512(out + at, block);
    return block;
}

/* For 64 bytes or more. */
TARGET FIO_INLINE uint32_t run(bool copy, uint32_t state, uint8_t *out, const uint8_t *data,
                               size_t nbytes)
{
    size_t at = nbytes % 64;
    __m512i seed = _mm512_zextsi128_si512(_mm_cvtsi32_si128((int)state));
    __m512i head = _mm512_xor_si512(take(copy, out, data, 0), seed);
    __m512i one = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)by_one_block));
    head = _mm512_maskz_expand_epi8(~(~0ull >> at), head);
    /* With fewer than four odd bytes, the rest of the state falls on the first whole block. */
    seed = _mm512_zextsi128_si512(_mm_cvtsi32_si128(at < 4 ? (int)(state >> 8 * at) : 0));
    __m512i sum = fold(head, one, _mm512_xor_si512(take(copy, out, data, at), seed));
    at += 64;

    if (nbytes - at >= 192) {
        __m512i two = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)by_two_blocks));
        __m512i other = take(copy, out, data, at);
        for (at += 64; nbytes - at >= 128; at += 128) {
            sum = fold(sum, two, take(copy, out, data, at));
            other = fold(other, two, take(copy, out, data, at + 64));
        }
        sum = fold(sum, one, other);
    }
    for (; at < nbytes; at += 64)
        sum = fold(sum, one, take(copy, out, data, at));

    sum = fold(sum, _mm512_loadu_si512(to_last_lane), _mm512_maskz_mov_epi64(0xC0, sum));
    __m256i half = _mm256_xor_si256(_mm512_castsi512_si256(sum), _mm512_extracti64x4_epi64(sum, 1));
    __m128i lane = _mm_xor_si128(_mm256_castsi256_si128(half), _mm256_extracti128_si256(half, 1));
    return (uint32_t)_mm_crc32_u64(_mm_crc32_u64(0, (uint64_t)_mm_cvtsi128_si64(lane)),
                                   (uint64_t)_mm_extract_epi64(lane, 1));
}

TARGET static uint32_t crc(uint32_t state, const uint8_t *data, size_t nbytes)
{
    return nbytes < 64 ? short_crc(state, data, nbytes) : run(false, state, NULL, data, nbytes);
}

TARGET static uint32_t copy_crc(uint32_t state, uint8_t *out, const uint8_t *data, size_t nbytes)
{
    if (nbytes >= 64)
        return run(true, state, out, data, nbytes);
    memcpy(out, data, nbytes);
    return short_crc(state, data, nbytes);
}

bool fio_select_avx512(fio_kernels *kernels)
{
    if (!__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512vl")
        || !__builtin_cpu_supports("avx512vbmi2") || !__builtin_cpu_supports("vpclmulqdq")
        || !fio_select_avx2(kernels))
        return false;
    set_distance(by_one_block, 64);
    set_distance(by_two_blocks, 128);
    for (int lane = 0; lane < 3; lane++)
        set_distance(to_last_lane + 2 * lane, 16 * (uint64_t)(3 - lane));
    short_crc = kernels->crc;
    kernels->crc = crc;
    kernels->copy_crc = copy_crc;
    return true;
}
#endif
