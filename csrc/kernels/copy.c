/* The copy of a long run of bytes that are not in cache. */
#include "internal.h"

#define N_STREAMS 4
#define STAGGER_NBYTES 320 /* so that the streams do not meet in the same sets of the cache */

/* A processor's read-ahead stops at each page, so one stream leaves memory idle much of the time.
 */
void fio_copy_long(uint8_t *restrict out, const uint8_t *restrict data, size_t nbytes)
{
    size_t share = nbytes / N_STREAMS / 64 * 64 - STAGGER_NBYTES;
    for (size_t line = 0; line < share; line += 64)
        for (size_t k = 0; k < N_STREAMS; k++)
            memcpy(out + k * share + line, data + k * share + line, 64);
    memcpy(out + N_STREAMS * share, data + N_STREAMS * share, nbytes - N_STREAMS * share);
}
