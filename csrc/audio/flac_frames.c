/*
 * The samples of a FLAC frame, as RFC 9639 describes them. libsndfile takes three times as long.
 *
 * Damage makes numbers wrap and bits past the end read as zeros, and the checksum then tells.
 */
#include "audio.h"

#define MAX_ORDER 32
#define PEEKED_BITS 57 /* at least */

enum { LEFT_AND_SIDE = 8, SIDE_AND_RIGHT, MID_AND_SIDE };

typedef struct {
    const uint8_t *data;
    uint64_t nbytes, at; /* the latter in bits */
} bits;

/* The next bits, from the top down. */
FIO_INLINE uint64_t peek(const bits *in)
{
    uint64_t byte = in->at / 8, word = 0;
    if (UNLIKELY(byte + 8 > in->nbytes))
        for (uint64_t k = 0; byte + k < in->nbytes; k++)
            word |= (uint64_t)in->data[byte + k] << 8 * k;
    else
        word = load_u64(in->data + byte);
    return __builtin_bswap64(word) << in->at % 8;
}

/* These two take from 0 to 32 bits. */
FIO_INLINE uint32_t take(bits *in, uint32_t count)
{
    uint64_t word = peek(in);
    in->at += count;
    return (uint32_t)(word >> 1 >> (63 - count));
}

FIO_INLINE int32_t take_signed(bits *in, uint32_t count)
{
    int64_t word = (int64_t)peek(in);
    in->at += count;
    return count ? (int32_t)(word >> (64 - count)) : 0;
}

FIO_INLINE bool is_past_end(const bits *in) { return in->at > 8 * in->nbytes; }

/* The number of zeros before the next one. */
FIO_INLINE uint32_t take_unary(bits *in)
{
    uint64_t start = in->at;
    while (!(peek(in) >> 32) && !is_past_end(in))
        in->at += 32;
    in->at += (uint64_t)__builtin_clzll(peek(in) | 1) + 1;
    return (uint32_t)(in->at - start - 1);
}

FIO_INLINE int32_t unfolded(uint32_t value) { return (int32_t)(value >> 1 ^ -(value & 1)); }

/* A Rice code at the top of the word, which is right only if *used stays within what was peeked. */
FIO_INLINE int32_t rice_of(uint64_t *word, uint32_t *used, uint32_t parameter)
{
    uint32_t n_zeros = (uint32_t)__builtin_clzll(*word | 1), length = n_zeros + 1 + parameter;
    uint32_t one_and_rest = (uint32_t)(*word << n_zeros >> (63 - parameter));
    *word <<= length & 63;
    *used += length;
    return unfolded(((n_zeros - 1) << parameter) + one_and_rest);
}

FIO_INLINE void take_rice(bits *in, uint32_t parameter, int32_t *out, const int32_t *end)
{
    while (out < end) {
        /* Three mostly fit in one word. A loop that took as many as fit would be mispredicted. */
        for (; end - out >= 3 && 3 * (parameter + 3) <= PEEKED_BITS; out += 3) {
            uint64_t word = peek(in);
            uint32_t used = 0;
            for (int k = 0; k < 3; k++)
                out[k] = rice_of(&word, &used, parameter);
            if (UNLIKELY(used > PEEKED_BITS))
                break;
            in->at += used;
        }
        if (out < end) {
            uint32_t high = take_unary(in);
            *out++ = unfolded(high << parameter | take(in, parameter));
        }
    }
}

/* Fills in the samples after the first `order`. */
FIO_INLINE bool take_residuals(bits *in, uint32_t order, uint32_t count, int32_t *samples)
{
    uint32_t method = take(in, 2), halvings = take(in, 4), size = count >> halvings;
    if (method > 1 || size << halvings != count || size < order)
        return false;
    int32_t *out = samples + order;
    for (uint32_t stop = size; stop <= count; out = samples + stop, stop += size) {
        uint32_t parameter = take(in, 4 + method);
        if (parameter != (16u << method) - 1) {
            take_rice(in, parameter, out, samples + stop);
            continue;
        }
        for (uint32_t width = take(in, 5); out < samples + stop;)
            *out++ = take_signed(in, width);
    }
    return true;
}

/* Turns residuals into samples. `n_taps` is a constant of at least the order, so it may look before
 * the first sample, with weights of zero. */
FIO_INLINE void predict_with(int n_taps, const int64_t *restrict weights, uint32_t shift,
                             int32_t *restrict next, const int32_t *end)
{
    /* Only the newest sample is waited for, so it stays in a register and is added last. */
    for (int64_t newest = next[-1]; next < end; next++) {
        int64_t sum = 0;
#pragma GCC unroll 32
        for (int k = n_taps - 1; k > 0; k--)
            sum += weights[k] * next[-1 - k];
        __asm__("" : "+r"(sum));
        newest = *next = (int32_t)(*next + ((sum + weights[0] * newest) >> shift));
    }
}

FIO_INLINE void predict(uint32_t order, const int64_t *weights, uint32_t shift, uint32_t count,
                        int32_t *samples)
{
    int32_t *next = samples + order, *end = samples + count;
    if (order <= 4)
        predict_with(4, weights, shift, next, end);
    else if (order <= 8)
        predict_with(8, weights, shift, next, end);
    else if (order <= 12)
        predict_with(12, weights, shift, next, end);
    else
        predict_with(MAX_ORDER, weights, shift, next, end);
}

FIO_INLINE bool take_predicted(bits *in, uint32_t type, uint32_t width, uint32_t count,
                               int32_t *samples)
{
    static const int64_t fixed[5][4] = {{0}, {1}, {2, -1}, {3, -3, 1}, {4, -6, 4, -1}};
    bool is_fixed = type >= 8 && type <= 12;
    uint32_t order = is_fixed ? type - 8 : type - 31, shift = 0;
    int64_t weights[MAX_ORDER] = {0};
    if ((!is_fixed && type < 32) || order > count)
        return false;
    for (uint32_t k = 0; k < order; k++)
        samples[k] = take_signed(in, width);
    if (is_fixed) {
        memcpy(weights, fixed[order], sizeof *fixed);
    } else {
        uint32_t precision = take(in, 4) + 1;
        if (precision > 15 || (shift = take(in, 5)) > 15)
            return false;
        for (uint32_t k = 0; k < order; k++)
            weights[k] = take_signed(in, precision);
    }
    if (!take_residuals(in, order, count, samples))
        return false;
    if (order)
        predict(order, weights, shift, count, samples);
    return true;
}

FIO_INLINE bool take_subframe(bits *in, uint32_t width, uint32_t count, int32_t *samples)
{
    uint32_t type = take(in, 7), n_wasted = take(in, 1) ? take_unary(in) + 1 : 0;
    if (type >= 64 || n_wasted >= width)
        return false;
    width -= n_wasted;
    if (type == 0) {
        int32_t constant = take_signed(in, width);
        for (uint32_t i = 0; i < count; i++)
            samples[i] = constant;
    } else if (type == 1) {
        for (uint32_t i = 0; i < count; i++)
            samples[i] = take_signed(in, width);
    } else if (!take_predicted(in, type, width, count, samples)) {
        return false;
    }
    for (uint32_t i = 0; n_wasted && i < count; i++)
        samples[i] = (int32_t)((uint32_t)samples[i] << n_wasted);
    return !is_past_end(in);
}

FIO_INLINE void restore_pair(uint32_t pairing, uint32_t count, uint32_t *restrict first,
                             uint32_t *restrict second)
{
    for (uint32_t i = 0; pairing == LEFT_AND_SIDE && i < count; i++)
        second[i] = first[i] - second[i];
    for (uint32_t i = 0; pairing == SIDE_AND_RIGHT && i < count; i++)
        first[i] += second[i];
    for (uint32_t i = 0; pairing == MID_AND_SIDE && i < count; i++) {
        uint32_t side = second[i];
        second[i] = first[i] - (uint32_t)((int32_t)side >> 1);
        first[i] = second[i] + side;
    }
}

/* Bytes that end with their CRC-16 are a multiple of its polynomial, (x + 1)(x^15 + x + 1). So
 * their parity is even, and the second factor divides them. That factor's fourth power is
 * x^60 + x^4 + 1, by which seven bytes at a time are reduced with no table. */
FIO_INLINE bool ends_with_its_crc(const uint8_t *data, uint64_t nbytes)
{
    uint64_t rest = 0, at = 0;
    for (; at < (nbytes - 1) % 7 + 1; at++)
        rest = rest << 8 | data[at];
    uint64_t parity = rest;
    for (; at < nbytes; at += 7) {
        uint64_t next = __builtin_bswap64(load_u64(data + at - 1)) << 8 >> 8, top = rest >> 4;
        rest = (rest & 15) << 56 ^ top << 4 ^ top ^ next;
        parity ^= next;
    }
    while (rest >> 15)
        rest = (rest & 0x7FFF) ^ rest >> 15 ^ rest >> 15 << 1;
    return !rest && !__builtin_parityll(parity);
}

FIO_INLINE uint64_t decode(const fio_flac_frame *frame, const uint8_t *data, uint64_t nbytes,
                           int32_t *samples)
{
    bits in = {data, nbytes, 8 * (uint64_t)frame->header_nbytes};
    uint32_t count = frame->n_samples, pairing = frame->pairing;
    uint32_t n_channels = pairing < LEFT_AND_SIDE ? pairing + 1 : 2;
    for (uint32_t c = 0; c < n_channels; c++) {
        bool is_side = pairing >= LEFT_AND_SIDE && c == (pairing != SIDE_AND_RIGHT);
        if (!take_subframe(&in, frame->bits + is_side, count, samples + c * count))
            return 0;
    }
    uint64_t frame_nbytes = (in.at + 7) / 8 + 2;
    if (frame_nbytes > nbytes || !ends_with_its_crc(data, frame_nbytes))
        return 0;
    restore_pair(pairing, count, (uint32_t *)samples, (uint32_t *)samples + count);
    uint32_t seen = 0, half = 1u << (frame->bits - 1);
    for (uint32_t i = 0; i < n_channels * count; i++)
        seen |= (uint32_t)samples[i] + half;
    return seen >> frame->bits ? 0 : frame_nbytes;
}

#if defined(__x86_64__)
__attribute__((target("avx2,bmi,bmi2,lzcnt")))
#endif
static uint64_t decode_avx2(const fio_flac_frame *frame, const uint8_t *data, uint64_t nbytes,
                            int32_t *samples)
{
    return decode(frame, data, nbytes, samples);
}

fio_status fio_decode_flac_frame(fio_reading *reading, const fio_flac_frame *frame,
                                 const uint8_t *data, uint64_t *nbytes, const int32_t **samples)
{
    size_t count = MAX_ORDER + (size_t)frame->n_samples * reading->clip->n_channels;
    int32_t *room = (int32_t *)fio_reserve(&reading->scratch[FIO_MADE_BYTES], count * sizeof *room);
    if (!room)
        return FIO_NO_MEMORY;
    *samples = (int32_t *)memset(room, 0, MAX_ORDER * sizeof *room) + MAX_ORDER;
    *nbytes = fio_active.vectors == FIO_AVX2 ? decode_avx2(frame, data, *nbytes, room + MAX_ORDER)
                                             : decode(frame, data, *nbytes, room + MAX_ORDER);
    return FIO_OK;
}
