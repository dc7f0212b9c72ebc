/* The kernels in plain C, for any processor, and for the tests to compare the others with. */
#include "internal.h"

#define TARGET
#include "convert.h"

#define CACHED_NBYTES 12288 /* a step and its copy fit the first-level cache */

static uint32_t tables[8][256];

static uint32_t crc(uint32_t state, const uint8_t *data, size_t nbytes)
{
    for (; nbytes >= 8; data += 8, nbytes -= 8) {
        uint64_t word = load_u64(data) ^ state;
        state = 0;
        for (int k = 0; k < 8; k++)
            state ^= tables[7 - k][(word >> 8 * k) & 255];
    }
    for (; nbytes; data++, nbytes--)
        state = (state >> 8) ^ tables[0][(state ^ *data) & 255];
    return state;
}

static uint32_t copy_crc(uint32_t state, uint8_t *out, const uint8_t *data, size_t nbytes)
{
    for (size_t done = 0; done < nbytes; done += CACHED_NBYTES) {
        size_t step = min_u64(nbytes - done, CACHED_NBYTES);
        memcpy(out + done, data + done, step);
        state = crc(state, out + done, step);
    }
    return state;
}

bool fio_select_portable(fio_kernels *kernels)
{
    for (int k = 0; k < 8; k++)
        for (int bit = 0; bit < 8; bit++) {
            /* What this bit of a byte leaves in the register, k bytes later. */
            uint32_t effect = fio_crc_power(39 - bit + 8 * k);
            for (int lower = 0; lower < 1 << bit; lower++)
                tables[k][1 << bit | lower] = effect ^ tables[k][lower];
        }
    *kernels = (fio_kernels){crc, copy_crc, convert, fill, FIO_PORTABLE};
    return true;
}
