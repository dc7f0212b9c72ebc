/*
 * CRC32C on a processor's own instruction. One stream would wait on its latency, so three run side
 * by side and a carry-less multiplication joins them.
 *
 * The includer defines TARGET, CRC8, CRC16, CRC32, CRC64 and CLMUL.
 */

#define MIN_STREAM_WORDS 3
#define MAX_STREAM_WORDS 256
#define LAP_NBYTES 1536

/* Multiplying a state by skips[n], then taking its CRC64, moves it past n words of zeros. */
static uint32_t skips[2 * MAX_STREAM_WORDS + 1];

static void prepare_streams(void)
{
    for (size_t words = 1; words <= 2 * MAX_STREAM_WORDS; words++)
        skips[words] = fio_crc_power(64 * words - 33);
}

/* The state after three streams of this many words each, of which only the first was seeded. */
TARGET FIO_INLINE uint32_t join(uint64_t a, uint64_t b, uint64_t c, size_t words)
{
    return (uint32_t)(c ^ CRC64(0, CLMUL(a, skips[2 * words]) ^ CLMUL(b, skips[words])));
}

TARGET static uint32_t crc(uint32_t state, const uint8_t *data, size_t nbytes)
{
    while (nbytes >= 24 * MIN_STREAM_WORDS) {
        size_t words = min_u64(nbytes / 24, MAX_STREAM_WORDS), step = 8 * words;
        uint64_t a = state, b = 0, c = 0;
        for (size_t at = 0; at < step; at += 8) {
            a = CRC64(a, load_u64(data + at));
            b = CRC64(b, load_u64(data + step + at));
            c = CRC64(c, load_u64(data + 2 * step + at));
        }
        state = join(a, b, c, words);
        data += 3 * step;
        nbytes -= 3 * step;
    }
    for (; nbytes >= 8; data += 8, nbytes -= 8)
        state = (uint32_t)CRC64(state, load_u64(data));
    if (nbytes & 4)
        state = CRC32(state, load_u32(data));
    if (nbytes & 2)
        state = CRC16(state, load_u16(data + (nbytes & 4)));
    if (nbytes & 1)
        state = CRC8(state, data[nbytes & 6]);
    return state;
}

/* memcpy would use registers half as wide. */
TARGET FIO_INLINE void copy_line(uint8_t *out, const uint8_t *data)
{
    typedef uint8_t half __attribute__((vector_size(32), aligned(1), may_alias));
    ((half *)out)[0] = ((const half *)data)[0];
    ((half *)out)[1] = ((const half *)data)[1];
}

/* Each lap sums the bytes that the last one copied, copies the next and asks for those after, so
 * the sum costs nothing while memory is awaited. It is of the copy, in case the file changes. */
TARGET static uint32_t copy_crc(uint32_t state, uint8_t *out, const uint8_t *data, size_t nbytes)
{
    enum { STEP = LAP_NBYTES / 3 };
    size_t copied = nbytes < 2 * LAP_NBYTES ? 0 : LAP_NBYTES;
    if (copied)
        memcpy(out, data, LAP_NBYTES);
    for (; nbytes >= 2 * LAP_NBYTES; data += LAP_NBYTES, out += LAP_NBYTES, nbytes -= LAP_NBYTES) {
        const uint8_t *ahead = data + min_u64(nbytes - LAP_NBYTES, 2 * LAP_NBYTES);
        uint64_t a = state, b = 0, c = 0;
        for (size_t line = 0; line < STEP; line += 64) {
#pragma GCC unroll 3
            for (size_t at = 3 * line; at < 3 * line + 192; at += 64) {
                __builtin_prefetch(ahead + at);
                copy_line(out + LAP_NBYTES + at, data + LAP_NBYTES + at);
            }
            for (size_t at = line; at < line + 64; at += 8) {
                a = CRC64(a, load_u64(out + at));
                b = CRC64(b, load_u64(out + STEP + at));
                c = CRC64(c, load_u64(out + 2 * STEP + at));
            }
        }
        state = join(a, b, c, STEP / 8);
    }
    memcpy(out + copied, data + copied, nbytes - copied);
    return crc(state, out, nbytes);
}
