/*
 * CRC32C on a processor's own instruction. One stream would wait on its latency, so three run side
 * by side and a carry-less multiplication joins them.
 *
 * The includer defines TARGET, CRC8, CRC16, CRC32, CRC64 and CLMUL.
 */

#define MIN_STREAM_WORDS 3
#define MAX_STREAM_WORDS 256

/* Multiplying a state by skips[n], then taking its CRC64, moves it past n words of zeros. */
static uint32_t skips[2 * MAX_STREAM_WORDS + 1];

static void prepare_streams(void)
{
    for (size_t words = 1; words <= 2 * MAX_STREAM_WORDS; words++)
        skips[words] = fio_crc_power(64 * words - 33);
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
        state = (uint32_t)(c ^ CRC64(0, CLMUL(a, skips[2 * words]) ^ CLMUL(b, skips[words])));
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
