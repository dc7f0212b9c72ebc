/*
 * Inflates with an ISA-L that is already loaded.
 *
 * So that no header is needed to build, the struct below restates the start of the library's own.
 */
#include "image.h"

#define ZLIB_HEAD_NBYTES 2
#define ZLIB_TAIL_NBYTES 4

typedef struct {
    uint8_t *next_out;
    uint32_t avail_out, total_out;
    const uint8_t *next_in;
    uint64_t read_in;
    uint32_t avail_in;
    uint8_t room[160 << 10]; /* The library's has 86 KiB. */
} inflation;

typedef struct {
    void (*init)(inflation *);
    int (*inflate)(inflation *);
    uint32_t (*adler32)(uint32_t, const uint8_t *, uint64_t);
    uint32_t (*crc32)(uint32_t, const uint8_t *, uint64_t);
} functions;

const char *const fio_isal_names[FIO_N_ISAL_FUNCTIONS] = {
    "isal_inflate_init", "isal_inflate_stateless", "isal_adler32", "crc32_gzip_refl"};
_Static_assert(sizeof(functions) == sizeof fio_isal_names, "a name for each function");

static functions functions_of(const fio_isal *library)
{
    functions call;
    memcpy(&call, library->functions, sizeof call);
    return call;
}

uint32_t fio_isal_crc32(const fio_isal *library, const uint8_t *data, size_t nbytes)
{
    return functions_of(library).crc32(0, data, nbytes);
}

/* Deflate with no preset dictionary, and the two bytes' own check. */
static bool is_zlib_head(const uint8_t *head)
{
    return (head[0] & 0x8F) == 8 && !(head[1] & 0x20) && (head[0] << 8 | head[1]) % 31 == 0;
}

bool fio_isal_inflate(const fio_isal *library, const uint8_t *data, size_t nbytes, uint8_t *out,
                      size_t out_nbytes)
{
    if (nbytes < ZLIB_HEAD_NBYTES + ZLIB_TAIL_NBYTES || (nbytes | out_nbytes) > INT32_MAX
        || !is_zlib_head(data))
        return false;
    functions call = functions_of(library);
    inflation *state = fio_buffer_acquire(sizeof *state);
    if (!state)
        return false;
    call.init(state);
    state->next_in = data + ZLIB_HEAD_NBYTES;
    state->avail_in = (uint32_t)(nbytes - ZLIB_HEAD_NBYTES);
    state->next_out = out;
    state->avail_out = (uint32_t)out_nbytes;
    bool is_whole = call.inflate(state) == 0 && !state->avail_out;
    fio_buffer_release(state);
    uint32_t stored = __builtin_bswap32(load_u32(data + nbytes - ZLIB_TAIL_NBYTES));
    return is_whole && call.adler32(1, out, out_nbytes) == stored;
}
