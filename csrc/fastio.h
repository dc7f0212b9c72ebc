/*
 * The fastio core: from record numbers to a padded, typed, checksummed batch.
 *
 *   source    a file, read through a mapping or with pread
 *   segment   where one file's records are: .fio frames, a table of offsets, or a fixed stride
 *   catalog   segments end to end, numbered as one
 *   recipe    what to build from a given mix of layouts
 *   request   one batch on its way: locate -> match a recipe -> plan -> gather
 *
 * The caller owns every struct declared here, and keeps what a request points to alive and
 * unchanged until the request is freed. A request belongs to one thread at a time; all else may be
 * shared between threads and survives fork(). Nothing here calls back into the caller.
 *
 * Every size or offset that comes from a file is checked before it is used. Only this library may
 * touch a mapping, since it turns the SIGBUS of a file that has shrunk into FIO_SHRUNK.
 */
#ifndef FASTIO_H
#define FASTIO_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FIO_MAX_RANK 32
#define FIO_ALIGNMENT 64

typedef enum {
    FIO_OK,
    /* Not failures: the request waits for the caller, and fio_request_run carries on after. */
    FIO_NEEDS_LAYOUT, /* call fio_request_resolve for each row whose layout is NULL */
    FIO_NEEDS_RECIPE, /* set request.recipe to one for request.variants */
    FIO_NEEDS_UNPACK, /* make the packed spans that the recipe uses point to their unpacked bytes */
    FIO_NEEDS_MEMORY, /* call fio_request_place with request.total_nbytes of memory */
    /* The system */
    FIO_OS_ERROR, /* problem.error is errno */
    FIO_NO_MEMORY,
    FIO_NOT_A_FILE,
    /* The file */
    FIO_REPLACED, /* the path no longer leads to the file that was opened */
    FIO_SHRUNK,
    FIO_OUT_OF_BOUNDS,
    FIO_BAD_HEADER,
    FIO_BAD_CHECKSUM,
    /* The batch */
    FIO_SHAPES_DIFFER, /* from those of the first row */
    FIO_TOO_LONG,      /* for the widest of output.widths */
    FIO_UNFIT_VALUE,   /* for the target type */
    FIO_TOO_LARGE,     /* for request.limit_nbytes */
    FIO_OFFSETS_OVERFLOW,
} fio_status;

/* ---- Set-up and small tools ----------------------------------------------------------------- */

/* Call once before anything else. Picks the best vector code that the processor has. */
void fio_init(void);

/* Use "avx512", "avx2", "neon" or "portable", while nothing runs. False if it can't run here. */
bool fio_use_isa(const char *name);
const char *fio_isa(void);

/* Start with crc = 0; pass a result back in to continue. */
uint32_t fio_crc32c(uint32_t crc, const void *data, size_t nbytes);

/* Positions [start, start + count) of the permutation of [0, size) that key picks. Users' saved
 * loader states depend on this exact function. */
void fio_permute(uint64_t size, uint64_t key, uint64_t start, size_t count, int64_t *out);

/* Aligned, uninitialised memory. Large buffers are recycled, to spare their page faults. */
void *fio_buffer_acquire(size_t nbytes);
void fio_buffer_release(void *buffer);

/* ---- Sources -------------------------------------------------------------------------------- */

typedef enum { FIO_IO_AUTO, FIO_IO_MMAP, FIO_IO_PREAD } fio_io;

typedef struct {
    const uint8_t *map; /* NULL for pread, which is also used when mappings run out */
    uint64_t size;
    int64_t mtime_ns;
    /* private */
    char *path;
    uint64_t opened_size, device, inode, canary_offset;
    int slot; /* in the descriptor cache, or -1 */
    uint8_t canary;
    bool growing;
} fio_source;

/* The source must not move until it is closed. It holds no descriptor of its own: pread borrows
 * from a bounded cache, and refuses a file whose size or time has changed unless it is `growing`.
 * These functions leave errno set when they return FIO_OS_ERROR. */
fio_status fio_source_open(fio_source *source, const char *path, fio_io io, bool growing);
fio_status fio_source_narrow(fio_source *source, uint64_t size);
fio_status fio_source_read(fio_source *source, uint64_t offset, uint64_t nbytes, void *out);
void fio_source_close(fio_source *source);

void fio_start_writeback(int fd, uint64_t offset, uint64_t nbytes);

/* Lists up to `capacity` TFRecord frames from *position on, and moves *position past them. Frame
 * number *count is the bad one, if the result is not FIO_OK. */
fio_status fio_scan_tfrecord(fio_source *source, uint64_t *position, size_t capacity,
                             int64_t *offsets, int64_t *sizes, uint32_t *checksums, size_t *count);

/* ---- Where records are ---------------------------------------------------------------------- */

typedef struct {
    uint32_t rank;
    uint64_t item_nbytes; /* a field takes this times the product of its dimensions */
} fio_field;

typedef struct {
    const fio_field *fields;
    uint32_t n_fields, n_dims; /* n_dims is the sum of the ranks */
    void *owner;
} fio_layout;

typedef enum { FIO_FRAMES, FIO_TABLE, FIO_STRIDE } fio_locator;

/* Where each record keeps a field that is compressed. */
typedef struct {
    const int64_t *offsets, *sizes;
} fio_packed_field;

typedef struct {
    fio_locator locator;
    fio_source *source;
    const fio_layout *const *layouts;
    size_t n_layouts;
    /* FIO_TABLE: where each record starts. FIO_STRIDE: where each field's array starts.
     * FIO_FRAMES: where each frame after the `indexed` ones starts. */
    const int64_t *offsets;
    /* FIO_TABLE: all records' dimensions. FIO_STRIDE: those that every record has. */
    const int64_t *dims;
    /* FIO_TABLE, optional: each record's layout and place in dims; its one field's checksum. */
    const int64_t *which, *dims_starts;
    const uint32_t *checksums;
    /* FIO_STRIDE, optional: one per field, all zeros for a field that is a plain array. */
    const fio_packed_field *packed;
    /* FIO_FRAMES */
    const int64_t *extents;
    const int64_t *numbers; /* optional: the record numbers that go with `offsets` */
    uint64_t indexed;
    uint32_t salt;
    void *owner;
} fio_segment;

typedef struct {
    const fio_segment *const *segments;
    const int64_t *starts; /* the number of each segment's first record */
    size_t n_segments;
    bool verify;
} fio_catalog;

/* A .fio frame: u32 check, u32 header size, u16 schema, u8 flags, then the fields' entries. */
#define FIO_FRAME_FIXED_NBYTES 11
#define FIO_FRAME_MAX_HEADER_NBYTES (64u << 20)
#define FIO_FRAME_INLINE_SCHEMA 0xFFFFu
#define FIO_FRAME_PACKED 1u
#define FIO_MAX_VARINT_NBYTES 9

typedef struct {
    uint64_t extent, place, capacity;
} fio_index_slot;

/* Where the .fio index keeps a record's entry. */
fio_index_slot fio_index_slot_of(uint64_t number);

/* Writes 7 bits a byte, low bits first, and returns the end. The value is below 2**63. */
uint8_t *fio_put_varint(uint8_t *out, uint64_t value);

/* Fills in a frame's first four bytes, once the rest of its header is there. */
void fio_seal_frame(uint8_t *header, uint32_t header_nbytes, uint32_t salt, uint64_t number);

/* Moves *offset to the first place before `stop` that may hold the header of one of the n_numbers
 * records from *number on, and *number to that record; or else *offset to `stop`. Chance alone can
 * make such a header, so the caller goes on to check the frame's fields. */
fio_status fio_find_frame(const fio_segment *segment, uint64_t *offset, uint64_t stop,
                          uint64_t *number, uint64_t n_numbers);

/* ---- What to build -------------------------------------------------------------------------- */

typedef enum {
    FIO_U8, FIO_I8, FIO_U16, FIO_I16, FIO_U32, FIO_I32, FIO_U64, FIO_I64,
    FIO_F16, FIO_BF16, FIO_F32, FIO_F64,
} fio_type;

/* How one field becomes one output. All zeros is a plain copy. */
typedef struct {
    bool convert;         /* from `from` to `to`, then add the shift */
    uint32_t swap_nbytes; /* first reverse the bytes of each unit of this size */
    uint32_t lanes;       /* numbers per item when converting: 2 for complex, else 1 */
    fio_type from, to;
    /* To an integer: values outside [low, high], read as the source's type, are unfit. */
    uint64_t low, high, shift;
    /* From a float to an integer: so are fractions, and values outside [real_low, real_high]. */
    double real_low, real_high;
    /* To a float: values are rounded, and finite ones that overflow are unfit. */
    double real_shift;
} fio_conversion;

typedef struct {
    uint32_t slot; /* which field of the layout */
    uint64_t item_nbytes;
    fio_conversion conversion;
} fio_input;

typedef enum {
    FIO_PAD,  /* stack, padding every axis to the largest */
    FIO_PACK, /* join along the first axis */
    FIO_LOAD, /* build nothing: bring each span into memory, checked, for the caller to decode */
} fio_mode;

enum { FIO_VALUES, FIO_LENGTHS, FIO_MASK, FIO_OFFSETS, FIO_POSITIONS, FIO_N_ARRAYS };

typedef struct {
    fio_mode mode;
    uint32_t rank; /* of the field */
    uint64_t item_nbytes;
    const fio_input *inputs; /* one per variant of the recipe */
    bool wanted[FIO_N_ARRAYS];
    bool same_shape, pad_left;
    int64_t max_length, multiple_of;
    const int64_t *widths; /* ascending; the first that fits is used */
    size_t n_widths;
    const uint8_t *fill, *first; /* an item each; first is optional */
} fio_output;

/* A layout as seen through a selection of fields, which is only ever compared. */
typedef struct {
    const fio_layout *layout;
    const void *selection;
} fio_variant;

/* It fits a request that has exactly these variants, since one more or less can change a dtype. */
typedef struct {
    const fio_variant *variants; /* in the order of request.variants */
    size_t n_variants;
    const fio_output *outputs;
    size_t n_outputs;
    void *owner;
} fio_recipe;

/* ---- Requests ------------------------------------------------------------------------------- */

enum { FIO_SPAN_CHECK = 1, FIO_SPAN_PACKED = 2, FIO_SPAN_HINTED = 4 };

/* The stored bytes of one field of one row. */
typedef struct {
    const uint8_t *data; /* NULL if they must be read from source at offset */
    fio_source *source;  /* NULL once they are in ordinary memory */
    uint64_t offset, nbytes;
    const int64_t *dims;
    uint8_t *destination; /* for fio_request_fetch */
    uint32_t crc, flags;
} fio_span;

typedef struct {
    const fio_layout *layout;
    const void *selection;
    fio_span *spans;
    const fio_segment *segment; /* NULL for a row that the caller filled in */
    uint64_t number;            /* within the segment */
    uint64_t offset, end;       /* of a .fio frame */
    const uint8_t *header;      /* a checked copy, for a frame that carries its own schema */
    uint32_t variant;
    bool verify;
} fio_row;

typedef struct {
    uint8_t *data;
    uint64_t nbytes;
} fio_array;

typedef struct {
    int64_t dims[FIO_MAX_RANK]; /* one padded row's; for FIO_PACK the whole array's */
    fio_array arrays[FIO_N_ARRAYS];
} fio_result;

typedef struct {
    fio_status status;
    int error;
    size_t row, output;
    uint32_t slot;
} fio_problem;

typedef struct fio_request {
    /* Set by the caller. */
    const fio_recipe *const *known; /* recipes to try before FIO_NEEDS_RECIPE */
    size_t n_known;
    const fio_recipe *recipe;
    uint64_t limit_nbytes;
    bool own_memory; /* ask with FIO_NEEDS_MEMORY instead of using fio_buffer_acquire */
    /* Read by the caller, who may take an acquired array over by setting its data to NULL. */
    fio_row *rows;
    size_t n_rows;
    fio_variant *variants;
    size_t n_variants;
    fio_result *results; /* one per output of the recipe */
    uint64_t total_nbytes;
    fio_problem problem;
    bool packed; /* some span is; the caller clears this when it has unpacked what it needs */
    /* private */
    struct fio_block *blocks;
    uint8_t *free_start, *free_end, *window;
    struct fio_request *next;
    int stage, progress;
    bool cold;
} fio_request;

fio_status fio_request_init(fio_request *request, size_t n_rows);
void fio_request_free(fio_request *request);

/* Memory that lasts as long as the request, for the spans of rows that the caller fills in. */
void *fio_request_allocate(fio_request *request, size_t nbytes);

/* Row rows[k], or k without rows, is record indices[k] of the catalog. Reads nothing. */
void fio_request_add(fio_request *request, const fio_catalog *catalog, const int64_t *indices,
                     const int64_t *rows, size_t count, const void *selection);

/* The functions below describe a failure in request.problem, and then keep returning it. */

/* Finds every row's spans. May return FIO_NEEDS_LAYOUT. */
fio_status fio_request_locate(fio_request *request);
fio_status fio_request_resolve(fio_request *request, size_t row, const fio_layout *layout);

/* Copies each located span that has a destination there, checks it, and points it at the copy. */
fio_status fio_request_fetch(fio_request *request);

/* Checks every located span, and keeps nothing. */
fio_status fio_request_check(fio_request *request);

/* Builds the batch in request.results, as far as it can without the caller. */
fio_status fio_request_run(fio_request *request);
bool fio_request_is_done(const fio_request *request);
void fio_request_place(fio_request *request, uint8_t *memory);

/* ---- Threads -------------------------------------------------------------------------------- */

typedef struct fio_workers fio_workers;

/* Threads that call fio_request_run on what is submitted. They do not survive fork(): a child must
 * leave the object alone. One thread submits, waits and stops. NULL if out of memory. */
fio_workers *fio_workers_start(unsigned n_threads);
void fio_workers_submit(fio_workers *workers, fio_request *request);
bool fio_workers_poll(fio_workers *workers, const fio_request *request); /* has it run? */

/* Returns when the request has run. Rather than sleep, the caller runs waiting requests itself. */
void fio_workers_wait(fio_workers *workers, fio_request *request);

/* Finishes the requests that have begun, drops the others, and frees the object. */
void fio_workers_stop(fio_workers *workers);

#endif
