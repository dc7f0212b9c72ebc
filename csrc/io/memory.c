/* The process's own memory as a file, so that every locator can read records that lie there. */
#include "internal.h"

#define FIRST_ADDRESS ((uintptr_t)1 << 12) /* since a `map` of NULL means that there is none */

static const uint8_t canary;

void fio_file_of_memory(fio_file *file)
{
    *file = (fio_file){.map = (const uint8_t *)FIRST_ADDRESS,
                       .view = (const uint8_t *)FIRST_ADDRESS,
                       .size = (uint64_t)1 << 62,
                       .canary_offset = (uintptr_t)&canary - FIRST_ADDRESS,
                       .cached_at = -1,
                       .serial = fio_next_serial()};
}
