/* What the core's files share among themselves. Include it first. */
#ifndef FIO_INTERNAL_H
#define FIO_INTERNAL_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "fastio.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "fastio needs a little-endian processor"
#endif
_Static_assert(sizeof(size_t) == 8, "fastio needs a 64-bit processor");

#define FIO_INLINE static inline __attribute__((always_inline))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define TRY(call) \
    do { \
        fio_status status_ = (call); \
        if (UNLIKELY(status_ != FIO_OK)) \
            return status_; \
    } while (0)

FIO_INLINE uint64_t min_u64(uint64_t a, uint64_t b) { return a < b ? a : b; }
FIO_INLINE uint16_t load_u16(const void *p)
{
    uint16_t v;
    memcpy(&v, p, 2);
    return v;
}
FIO_INLINE uint32_t load_u32(const void *p)
{
    uint32_t v;
    memcpy(&v, p, 4);
    return v;
}
FIO_INLINE uint64_t load_u64(const void *p)
{
    uint64_t v;
    memcpy(&v, p, 8);
    return v;
}

/* What an array takes of a batch's memory. Planning and placing must agree on it. */
FIO_INLINE uint64_t fio_aligned(uint64_t nbytes)
{
    return (nbytes + FIO_ALIGNMENT - 1) & -(uint64_t)FIO_ALIGNMENT;
}

FIO_INLINE bool fio_within(const fio_file *file, uint64_t offset, uint64_t nbytes)
{
    return offset <= file->size && nbytes <= file->size - offset;
}

/* The last of the starts that is at or before the number, which passes over empty runs. */
FIO_INLINE size_t fio_last_start(const int64_t *starts, size_t count, int64_t number)
{
    size_t low = 0;
    for (size_t n = count; n > 1; n -= n / 2)
        low += starts[low + n / 2] <= number ? n / 2 : 0;
    return low;
}

/* False if a dimension is negative or the product is not below 2**63. */
FIO_INLINE bool fio_product(uint64_t unit, const int64_t *dims, uint32_t rank, uint64_t *out)
{
    int64_t product = (int64_t)unit;
    bool bad = false;
    for (uint32_t axis = 0; axis < rank; axis++)
        bad |= (dims[axis] < 0) | __builtin_mul_overflow(product, dims[axis], &product);
    *out = (uint64_t)product;
    return !bad;
}

/* SplitMix64. Saved states and users' experiments depend on its exact output. */
FIO_INLINE uint64_t fio_next_random(uint64_t *state)
{
    uint64_t x = *state += 0x9E3779B97F4A7C15u;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9u;
    x = (x ^ x >> 27) * 0x94D049BB133111EBu;
    return x ^ x >> 31;
}

/* ---- kernels/: cpu.c picks one set. CRC kernels work on the register, without inversions. */

typedef enum { FIO_PORTABLE, FIO_AVX2, FIO_NEON } fio_vectors;

typedef struct {
    uint32_t (*crc)(uint32_t state, const uint8_t *data, size_t nbytes);
    uint32_t (*copy_crc)(uint32_t state, uint8_t *out, const uint8_t *data, size_t nbytes);
    /* False if a value is unfit. `in` may be unaligned. */
    bool (*convert)(const fio_conversion *how, uint8_t *out, const uint8_t *in, size_t count);
    void (*fill)(uint8_t *out, const uint8_t *item, size_t item_nbytes, size_t count);
    fio_vectors vectors; /* by which a decoder picks kernels of its own */
} fio_kernels;

extern fio_kernels fio_active;

/* Each replaces the kernels that it has better versions of, or returns false. */
bool fio_select_portable(fio_kernels *kernels);
bool fio_select_avx2(fio_kernels *kernels);
bool fio_select_avx512(fio_kernels *kernels);
bool fio_select_neon(fio_kernels *kernels);

/* As memcpy, for bytes of a mapping. */
#define FIO_LONG_COPY_NBYTES 32768
void fio_copy_long(uint8_t *out, const uint8_t *data, size_t nbytes);

FIO_INLINE void fio_copy(uint8_t *out, const uint8_t *data, size_t nbytes)
{
    if (nbytes == 8)
        memcpy(out, data, 8);
    else if (nbytes < FIO_LONG_COPY_NBYTES)
        memcpy(out, data, nbytes);
    else
        fio_copy_long(out, data, nbytes);
}

/* x to this power, modulo the CRC32C polynomial, bit-reflected. */
uint32_t fio_crc_power(uint64_t exponent);

/* ---- io/guard.c */

/* Runs the function, and returns FIO_SHRUNK if it faults on a mapping. It is then abandoned where
 * it stands, so it must hold no lock and own no memory while it touches one. */
fio_status fio_guarded(fio_status (*function)(void *), void *argument);
/* The same in two halves. The first is a system call. */
void fio_guard_install(void);
fio_status fio_guarded_again(fio_status (*function)(void *), void *argument);
void fio_guard_init(void);

/* ---- io/descriptors.c */

void fio_descriptors_init(void);
void fio_descriptor_keep(fio_file *file, int fd);
void fio_descriptor_forget(fio_file *file);
fio_status fio_descriptor_borrow(fio_file *file, int *fd);
void fio_descriptor_return(fio_file *file, int fd);

/* ---- io/file.c. These run inside a guard, on ranges that are within the file. */

uint64_t fio_next_serial(void);
/* With -1 for `fd`, zeros. NULL if the process has too many mappings. */
const uint8_t *fio_try_to_map(int fd, uint64_t nbytes);
fio_status fio_file_reopen(fio_file *file, int *fd);
fio_status fio_read_fully(int fd, uint64_t offset, uint64_t nbytes, uint8_t *out);
fio_status fio_file_copy(fio_file *file, uint64_t offset, uint64_t nbytes, void *out);
/* A cut inside a mapping's last page reads as zeros with no signal. Call this after reading. */
fio_status fio_file_intact(const fio_file *file);

/* ---- io/fetched.c */

uint64_t fio_fetched_nbytes(const fio_file *file); /* of its copy */
/* Inside a guard. What is missing joins the thread's supply. Without `out`, it only looks. */
fio_status fio_fetched_copy(fio_file *file, uint64_t offset, uint64_t nbytes, void *out);

/* ---- io/watch.c. These too run inside a guard. */

struct stat;
int64_t fio_mtime_ns(const struct stat *info);
bool fio_is_same_inode(const fio_file *file, const struct stat *info);
int64_t fio_coarse_now_ns(void);
fio_status fio_file_recheck(fio_file *file, int64_t now_ns);
/* Whether the content is still the watched file's: at `fd`, or with -1 wherever it is read from. */
fio_status fio_file_compare(fio_file *file, int fd, const struct stat *info);

FIO_INLINE fio_status fio_check_if_due(fio_file *file, int64_t now_ns)
{
    bool due = file->watched && now_ns >= __atomic_load_n(&file->due_ns, __ATOMIC_RELAXED);
    return UNLIKELY(due) ? fio_file_recheck(file, now_ns) : FIO_OK;
}

/* ---- io/hints.c: many reads in flight for a cold disk, and no system calls for a warm one. */

typedef struct {
    fio_file *file;
    uint64_t start, end;
    bool wide;
} fio_hints;

typedef struct {
    uint64_t faults, nbytes; /* that this thread took from the disk */
} fio_reads;

void fio_note_opened(uint64_t nbytes);
void fio_note_closed(uint64_t nbytes);
fio_reads fio_reads_since(fio_reads before);
void fio_note_reads(size_t n_rows, bool hinted, fio_reads reads);
bool fio_is_cold(void);
fio_hints fio_hints_for(const fio_request *request);
void fio_hint(fio_hints *hints, fio_file *file, uint64_t offset, uint64_t nbytes);
void fio_hints_flush(fio_hints *hints);

/* ---- batch/buffers.c */

void fio_buffers_init(void);

/* ---- batch/checkpoints.c */

/* Makes a checked span cover only the blocks that hold its bytes from `start` to `stop`. The first
 * call for a field checks all of it. It runs inside a guard. */
fio_status fio_narrow_to_blocks(fio_request *request, fio_span *span, uint64_t start,
                                uint64_t stop);

/* ---- batch/survey.c. These run outside a guard, and add to request.supply.missing. */

typedef enum {
    FIO_WANTS_PLACES,       /* no span */
    FIO_WANTS_SELECTED,     /* those that the recipe uses, or else the projection */
    FIO_WANTS_DESTINATIONS, /* those that have one */
    FIO_WANTS_ALL,
} fio_wanted;

void fio_survey_places(fio_request *request, fio_wanted wanted);
fio_status fio_survey_spans(fio_request *request, fio_wanted wanted);

/* ---- The stages of a request. They run inside a guard. */

/* Says where a failure would be. The barrier keeps the store ahead of a read that faults. */
FIO_INLINE void fio_at_row(fio_request *request, size_t row)
{
    request->problem.row = row;
    __asm__ volatile("" : : "m"(request->problem));
}

/* AddressSanitizer can't see an overrun within a block, so for it each allocation gets its own. */
#if defined(__SANITIZE_ADDRESS__) || defined(FIO_SEPARATE_ALLOCATIONS)
#define FIO_SHARES_BLOCKS false
#else
#define FIO_SHARES_BLOCKS true
#endif

void *fio_request_grow(fio_request *request, size_t nbytes);

FIO_INLINE void *fio_allocate(fio_request *request, size_t nbytes)
{
    uint8_t *memory = request->free_start;
    if (!FIO_SHARES_BLOCKS || UNLIKELY(nbytes > (size_t)(request->free_end - memory)))
        return fio_request_grow(request, nbytes);
    request->free_start += (nbytes + 15) & ~(size_t)15;
    return memory;
}

/* In place, since copying a span that was just built on the stack stalls the processor. */
FIO_INLINE void fio_set_span(fio_span *span, fio_file *file, uint64_t offset, uint64_t nbytes,
                             const int64_t *dims)
{
    const uint8_t *data = file->map ? file->map + offset : NULL;
    *span =
        (fio_span){.data = data, .file = file, .offset = offset, .nbytes = nbytes, .dims = dims};
}

FIO_INLINE void fio_set_layout(fio_row *row, size_t which)
{
    row->layout = row->segment->layouts[which];
    row->projection = row->shard->projections ? row->shard->projections[which] : NULL;
}

/* Most columns are one block, and a division would be much of a small row's cost. */
FIO_INLINE uint64_t fio_block_of(const fio_column *column, uint64_t number)
{
    return number < column->block_rows ? 0 : number / column->block_rows;
}

/* False if the row's offset overflows. */
FIO_INLINE bool fio_place_in_column(const fio_column *column, uint64_t number, uint64_t row_nbytes,
                                    uint64_t *offset)
{
    uint64_t block = fio_block_of(column, number);
    return !__builtin_mul_overflow(number - block * column->block_rows, row_nbytes, offset)
        && !__builtin_add_overflow(*offset, column->block_offsets[block], offset);
}

FIO_INLINE bool fio_converts(const fio_input *input)
{
    return input->conversion.convert || input->conversion.swap_nbytes;
}

FIO_INLINE const fio_span *fio_input_span(const fio_row *row, size_t output)
{
    return &row->spans[row->bindings[output].field];
}

/* Whether an output's spans are worth asking for ahead of their turn. */
FIO_INLINE bool fio_reads_whole(const fio_output *output)
{
    return !output->decoding || !output->decoding->decoder->reads_parts;
}

/* Where a span is to be copied to, or NULL. */
FIO_INLINE uint8_t *fio_destination(const fio_span *span)
{
    return span->flags & FIO_SPAN_NARROW ? NULL : span->destination;
}

FIO_INLINE int64_t fio_kept_length(const fio_output *output, const fio_span *span)
{
    int64_t length = span->dims[output->axis];
    return length < output->max_length ? length : output->max_length;
}

fio_status fio_locate(fio_request *request);
fio_status fio_locate_in_table(fio_request *request, fio_row *row);
fio_status fio_locate_members(fio_request *request, fio_row *row);
/* Rows `first` to `stop`, which are of one segment. */
fio_status fio_locate_in_columns(fio_request *request, size_t first, size_t stop);
fio_status fio_locate_files(fio_request *request);
fio_status fio_open_spans(fio_request *request);
void fio_release_descriptors(fio_request *request); /* of the files that it opened */
void fio_close_files(fio_request *request);
fio_status fio_locate_in_strips(fio_request *request);
fio_status fio_locate_frames(fio_request *request);
fio_status fio_parse_inline_frame(fio_request *request, fio_row *row, const fio_layout *layout);
fio_status fio_match_recipe(fio_request *request);
fio_status fio_slice_rows(fio_request *request);
/* Makes a span cover as little as it can, and still be checked, of its bytes from `start` to
 * `stop`. */
fio_status fio_narrow_span(fio_request *request, fio_span *span, uint64_t start, uint64_t stop);
/* It touches no mapping. With `for_gather`, spans may be left under FIO_SPAN_NARROW. */
fio_status fio_join_rows(fio_request *request, bool for_gather);
/* Rows in file order are left to the read-ahead of the kernel and of the processor. */
bool fio_is_scattered(const fio_request *request);
fio_status fio_plan(fio_request *request);
fio_status fio_gather(fio_request *request);
bool fio_can_stack(const fio_request *request);
fio_status fio_stack(fio_request *request);
/* Whether the batch is planned for fio_take, in place of all stages up to the gather. It touches no
 * mapping, and locates only the first row. */
bool fio_plan_take(fio_request *request);
fio_status fio_take(fio_request *request);
fio_status fio_shift_rows(fio_request *request, size_t output);
/* FIO_NEEDS_LENGTHS while a job has none. */
fio_status fio_list_jobs(fio_request *request);
fio_status fio_fetch(fio_request *request);
fio_status fio_check(fio_request *request);

/* ---- batch/decode.c. These stages run outside the guard, which only their reads enter. */

fio_status fio_measure_jobs(fio_request *request);
fio_status fio_decode_jobs(fio_request *request);

#endif
