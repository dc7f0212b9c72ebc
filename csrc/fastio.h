/*
 * The fastio core: from record numbers to a padded, typed, checksummed batch.
 *
 *   file        bytes, read through a mapping or with pread
 *   layout      the fields that a record has; records of one layout differ only in dimensions
 *   segment     where one file's records are: .fio frames, a table, columns, strips and so on
 *   projection  a layout as seen through a selection of its fields
 *   catalog     segments end to end, numbered as one
 *   span        the stored bytes of one field of one row
 *   recipe      what to build from fields of given types
 *   request     one batch on its way: locate -> match a recipe -> plan -> gather -> decode
 *   job         one encoded field of one row, for a decoder
 *
 * The caller owns every struct declared here, and keeps what a request points to alive and
 * unchanged until the request is freed. A request belongs to one thread at a time; all else may be
 * shared between threads and survives fork(). Nothing here calls back into the caller, other than
 * a fio_decoder's functions. A member named `owner` is the caller's, and is never read.
 *
 * Every size or offset that comes from a file is checked before it is used. Only this library may
 * touch a mapping, since it turns the SIGBUS of a file that has shrunk into FIO_SHRUNK.
 */
#ifndef FASTIO_H
#define FASTIO_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A shared library of the core exports what this header declares, and nothing else. */
#pragma GCC visibility push(default)

#define FIO_MAX_RANK 32  /* of a field */
#define FIO_ALIGNMENT 64 /* of every array in a batch */

/* After a failure, an output buffer may hold anything and must not be used. */
typedef enum {
    /* The call did all that it was asked to. */
    FIO_OK,

    /* These are no failures. The request waits for the caller, who then repeats the call. */

    /* Have the cache filled with supply.missing, or else put those bytes in supply.given. */
    FIO_NEEDS_BYTES,
    /* Some rows have no layout. For a frame, which then carries its own schema, call
     * fio_request_resolve. For a file that starts as gzip does, point the row's first span at its
     * contents, if it is gzip, and give the row its segment's layout. For a row of strips, set one
     * in which each FIO_SPAN_NULL or FIO_SPAN_IRREGULAR is empty. */
    FIO_NEEDS_LAYOUT,
    /* Some rows have a projection with `has_paths`. Read the fields that those lead into, and give
     * each such row spans, a layout and a projection for what they name. */
    FIO_NEEDS_MEMBERS,
    /* None of request.known fits request.found: set request.recipe to one that does. */
    FIO_NEEDS_RECIPE,
    /* Point each compressed span that the recipe uses at its contents, and clear
     * request.compressed. */
    FIO_NEEDS_DECOMPRESS,
    /* Call fio_request_place with request.total_nbytes of memory. */
    FIO_NEEDS_MEMORY,
    /* The `runs` of some join have stopped short: run them to their end, or to their failure. */
    FIO_NEEDS_RUNS,
    /* A decoder has declined to measure some jobs: set each job.length that is negative. */
    FIO_NEEDS_LENGTHS,
    /* A decoder has declined some jobs: in their order, fill in the rows of each that is
     * FIO_JOB_DECLINED, and make it FIO_JOB_DONE or FIO_JOB_BAD. */
    FIO_NEEDS_DECODING,
    /* Only from a decoder, which leaves its job to the caller. */
    FIO_DECLINED,

    /* A system call failed. Its code is in errno, or for a request in problem.error. */
    FIO_OS_ERROR,
    /* An allocation failed. */
    FIO_NO_MEMORY,
    /* The path is a pipe, a socket or a device. A folder gives FIO_OS_ERROR with EISDIR. */
    FIO_NOT_A_FILE,

    /* A watched file was rewritten, or one that had to be opened again has other content now. */
    FIO_REPLACED,
    /* The file is shorter than when it was opened, or the disk failed under its mapping. */
    FIO_SHRUNK,
    /* An offset or a size points outside the file, or overflows. Nothing was read there. */
    FIO_OUT_OF_BOUNDS,
    /* A frame's header is malformed or fails its check, or its index entry leads elsewhere. */
    FIO_BAD_HEADER,
    /* The offsets of field problem.field run backwards, or point outside their buffer. */
    FIO_BAD_OFFSETS,
    /* The bytes of field problem.field do not match their CRC32C. */
    FIO_BAD_CHECKSUM,

    /* The rest say that the rows are sound, but do not fit output problem.output. */

    /* Row problem.row differs from row 0 on an axis that the output does not pad or join. */
    FIO_SHAPES_DIFFER,
    /* Field problem.field of row problem.row does not have the length that its slice says. */
    FIO_LENGTH_DIFFERS,
    /* Row problem.row needs padding, and the output has no `fill`. */
    FIO_NO_FILL,
    /* Row problem.row differs from row 0, but under output.axis_must_vary no rows do on that axis.
     */
    FIO_WRONG_AXIS,
    /* Row problem.row is longer than the widest of output.widths. */
    FIO_TOO_LONG,
    /* Row problem.row holds a value that the target type can't hold. */
    FIO_UNFIT_VALUE,
    /* The batch would take more than request.limit_nbytes. Nothing was allocated for it. */
    FIO_TOO_LARGE,
    /* The rows of a FIO_PACK have more elements than its int32 offsets can count. */
    FIO_OFFSETS_OVERFLOW,
} fio_status;

/* ---- Set-up and small tools ----------------------------------------------------------------- */

/* Call once before anything else. Picks the best vector code that the processor has. */
void fio_init(void);

/* Use "avx512", "avx2", "neon" or "portable", while nothing runs. False if it can't run here. */
bool fio_use_isa(const char *name);

/* How much memory the process may use, which decides how widely a cold disk is read ahead. */
void fio_set_memory(uint64_t nbytes);

/* The name of the vector code in use. */
const char *fio_isa(void);

/* Start with crc = 0; pass a result back in to continue. */
uint32_t fio_crc32c(uint32_t crc, const void *data, size_t nbytes);

/* Positions [start, start + count) of the permutation of [0, size) that key picks. Users' saved
 * loader states depend on this exact function. */
void fio_permute(uint64_t size, uint64_t key, uint64_t start, size_t count, int64_t *out);

/* Aligned, uninitialised memory, or NULL. Large buffers are reused, to spare their page faults. */
void *fio_buffer_acquire(size_t nbytes);

/* Takes a buffer from fio_buffer_acquire, or NULL, from any thread. */
void fio_buffer_release(void *buffer);

/* ---- Files ---------------------------------------------------------------------------------- */

typedef enum {
    FIO_IO_AUTO,  /* pread on network and FUSE mounts, else a mapping */
    FIO_IO_MMAP,  /* a mapping, unless the process has too many already */
    FIO_IO_PREAD, /* never a mapping */
} fio_io;

typedef struct {
    const uint8_t *map; /* NULL if the file is empty, or is read with pread */
    uint64_t size;      /* nothing from here on is read, even if the file grows */
    int64_t mtime_ns;   /* when it was opened */
    uint32_t sample;    /* once it is watched: the CRC32C of the bytes that stand for its content */
    bool fetched;       /* whether it is an object in a store; `map` is then NULL */
    void *owner;
    /* private */
    const uint8_t *view; /* `map`, or that of a fetched file's copy, where a byte may be stale */
    char *path;
    uint64_t opened_size, device, inode, canary_offset;
    uint64_t serial;
    int cached_at; /* its place in the descriptor cache, or -1 */
    uint8_t canary;
    bool growing, watched;
    uint64_t watch_start, watch_stop, seen_stamp;
    int64_t due_ns;
} fio_file;

/* The struct must not move until it is closed. It holds no descriptor of its own: pread borrows
 * from a bounded cache, and goes by a watched file's sample when it opens it again. Any other must
 * have its inode, size and time, unless it is `growing`. After a failure there is nothing to close.
 */
fio_status fio_file_open(fio_file *file, const char *path, fio_io io, bool growing);

/* A file that is all of the process's memory from `map` on, for records that are in no file. No
 * offset is out of its bounds, so the caller vouches for each. There is nothing to close. */
void fio_file_of_memory(fio_file *file);

/* Lowers file.size to `size`. Call it before the file is shared. */
fio_status fio_file_narrow(fio_file *file, uint64_t size);

/* Takes a sample of the bytes from `start` to `stop`: all, if there are at most 32 KiB, and else
 * eight blocks of 4 KiB, the first and last among them. From then on, a read that comes a second or
 * more after they were changed gives FIO_REPLACED. Call it before the file is shared. */
fio_status fio_file_watch(fio_file *file, uint64_t start, uint64_t stop);

/* Makes the check that a read of a watched file would, for callers that reach it another way. */
fio_status fio_file_check(fio_file *file);

/* Copies exactly these bytes to `out`, or fails. */
fio_status fio_file_read(fio_file *file, uint64_t offset, uint64_t nbytes, void *out);

/* Does nothing to a struct that is all zeros, or closed already. */
void fio_file_close(fio_file *file);

/* The files and folders in a folder, in no set order. Links count as what they lead to. */
typedef struct {
    char *names; /* each ends with a zero */
    size_t names_nbytes;
    int64_t *sizes; /* -1 for a folder, and -2 for a link that leads nowhere */
    size_t count;
} fio_folder;

/* Free the struct even if this fails. */
fio_status fio_folder_list(fio_folder *folder, const char *path);
void fio_folder_free(fio_folder *folder);

/* Asks the kernel to start writing a range. It waits for nothing, and leaves errors to fsync. */
void fio_start_writeback(int fd, uint64_t offset, uint64_t nbytes);

/* Lists up to `capacity` TFRecord frames from *position on, and moves *position past them. Frame
 * number *count is the bad one, if the result is not FIO_OK. */
fio_status fio_scan_tfrecord(fio_file *file, uint64_t *position, size_t capacity, int64_t *offsets,
                             int64_t *sizes, uint32_t *checksums, size_t *count);

/* ---- Fetched files -------------------------------------------------------------------------- */

/* The cache's copy of an object is a sparse file, which other processes fill and evict by chunks:
 *
 *   the object's bytes, and zeros up to a whole chunk
 *   u64 generation    0 in a new copy; it gets a new random value before any hole is punched
 *   for each chunk:   u32 whether it is present, u32 when it was last used
 *
 * A chunk is marked as present after it is written, and as absent before the generation changes.
 * Readers write only the time: the low bits of the nanoseconds since 1970, less FIO_TICK_BITS. */
#define FIO_CHUNK_NBYTES 16384
#define FIO_TICK_BITS 24

typedef struct {
    fio_file *file;
    uint64_t offset, nbytes;
    const uint8_t *data; /* of a range that is given */
} fio_range;

typedef struct {
    fio_range *items;
    size_t count, capacity;
} fio_ranges;

/* What a call lacked, and what it reads where the cache can't hold that. It starts as zeros. */
typedef struct {
    fio_ranges missing, given;
    size_t hand; /* private */
} fio_supply;

/* `path` is that of the copy, which need not exist. Any read may then give FIO_NEEDS_BYTES. */
fio_status fio_file_open_fetched(fio_file *file, const char *path, uint64_t size, fio_io io);

/* Turns to the copy that is at the path now. Other threads may read meanwhile, but not attach. */
void fio_file_attach(fio_file *file);

/* Clears supply.missing, and has this thread's reads use the supply until it is called with NULL.
 * A request uses its own. */
void fio_use_supply(fio_supply *supply);

fio_status fio_ranges_add(fio_ranges *ranges, fio_range range);
void fio_supply_free(fio_supply *supply);

/* ---- Where records are ---------------------------------------------------------------------- */

typedef struct {
    uint32_t rank;        /* at most FIO_MAX_RANK */
    uint64_t item_nbytes; /* a field takes this times the product of its dimensions */
} fio_field;

typedef struct {
    const fio_field *fields; /* in stored order; a field's number is its place here */
    uint32_t n_fields;
    uint32_t n_dims; /* the sum of the ranks */
    void *owner;
} fio_layout;

/* Each record starts at a listed offset, and holds its fields back to back. */
typedef struct {
    const int64_t *offsets;     /* one per record */
    const int64_t *dims;        /* those of every field of record 0, then of record 1, ... */
    const int64_t *which;       /* each record's layout; NULL if all have the first */
    const int64_t *dims_starts; /* with `which`: where each record's dimensions start in `dims` */
    const uint32_t *checksums;  /* the CRC32C of each record's one field; NULL for none */
    /* In place of all those, for one field of rank 1: a file that has an int64 offset for each
     * record from `offsets_at` on, and an int32 length for each from `lengths_at` on. */
    fio_file *index;
    uint64_t offsets_at, lengths_at;
} fio_table;

/* Each record is a run of members, one for each field of its layout. A field of rank 1 is the
 * member's bytes. One of rank 0 is an int64, which is listed in place of the member's size. */
typedef struct {
    const int64_t *which;           /* each record's layout */
    const int64_t *firsts;          /* each record's first member */
    const int64_t *offsets, *sizes; /* one per member */
} fio_members;

/* One field of every record, as the rows of an array that may lie anywhere in the file. */
typedef struct {
    const int64_t *dims;          /* of a row */
    uint64_t block_rows;          /* the rows lie end to end in blocks of this many; at least 1 */
    const int64_t *block_offsets; /* where each block starts */
    const int64_t *block_sizes;   /* NULL, or each block is one compressed row of this size */
} fio_column;

/* One level of a value in Arrow's layout: a list of the next level's entries. */
typedef struct {
    uint32_t offset_nbytes; /* 4 or 8; 0 where each entry has `size`, and there are no offsets */
    int64_t size;           /* that each entry should have, or -1 for any */
    uint32_t skipped_nodes; /* after its own: a struct is a list of one, of any of its members */
} fio_level;

/* How a field's values lead to their items. Only the first level may be of any size. */
typedef struct {
    const fio_level *levels;
    uint32_t n_levels;
    uint32_t first_node; /* a node for each level follows, and then one for the items */
    const int64_t *dims; /* of a value; a first of -1 is its size on the first level */
    bool bits;           /* each item is a bit, and becomes a byte */
    bool irregular;      /* the core does not read it at all */
    const uint8_t *null; /* NULL, or the item that stands for a null where request.known is set */
} fio_nest;

/* An array of one strip. It has `length` entries, and the rest are places in the file. */
typedef struct {
    int64_t length;
    int64_t validity; /* a bit for each entry, 0 for a null; or -1 if there is no null */
    int64_t data;     /* the offsets, or the items */
} fio_node;

/* Runs of records, in each of which every field is an array in Arrow's layout. */
typedef struct {
    const int64_t *starts; /* each strip's first record, ascending */
    size_t count;
    const fio_nest *nests; /* one per field */
    const fio_node *nodes; /* n_nodes for strip 0, then for strip 1, ... */
    size_t n_nodes;
} fio_strips;

/* The frames of a .fio file. */
typedef struct {
    uint64_t indexed;       /* this many records are found through the index */
    const int64_t *extents; /* where each extent of the index starts */
    const int64_t *tail;    /* where each later frame starts */
    const int64_t *numbers; /* the tail's record numbers; NULL if they simply follow on */
    uint32_t salt;          /* starts the check of every header */
    uint64_t *known;        /* NULL, or `indexed` + 1 zeros, where the core keeps the entries */
} fio_frames;

/* Each record is a file's bytes and an int64. A request opens its rows' files, and closes them. */
typedef struct {
    const char *root;      /* starts every path */
    const char *names;     /* the rest of each path, back to back */
    const int64_t *bounds; /* where each name starts, and then the end */
    const int64_t *labels; /* one per record */
    uint64_t max_nbytes;   /* each file is cut to this */
    fio_io io;
    bool gunzip;          /* whether a file that starts as gzip does is left to the caller */
    const int64_t *sizes; /* NULL, or the size that each file must have */
} fio_listing;

typedef enum {
    FIO_FRAMES,  /* segment.frames says where the records are */
    FIO_TABLE,   /* segment.table does */
    FIO_MEMBERS, /* segment.members does */
    FIO_COLUMNS, /* segment.columns does, and there is one layout */
    FIO_FILES,   /* segment.listing does; there is one layout, and `file` is all zeros */
    FIO_STRIPS,  /* segment.strips does, and there is one layout */
    FIO_PIECES,  /* nothing does: the caller gives each row another segment, of that one layout */
} fio_locator;

typedef struct {
    fio_locator locator;
    fio_file *file;                   /* that holds the records */
    const fio_layout *const *layouts; /* for FIO_FRAMES, by schema number */
    size_t n_layouts;
    fio_frames frames;
    fio_table table;
    const fio_column *columns; /* one per field */
    fio_listing listing;
    fio_strips strips;
    fio_members members;
    void *owner;
} fio_segment;

/* A trait is any address, and is only ever compared. The first trait stands for the record's form
 * and the names of its selected fields, in their order; each of the others for one field's type.
 * Projections that have the same names, in whatever order, list the fields in the same order. */
typedef struct {
    const void *const *traits; /* n_selected + 1 of them */
    const uint32_t *fields;    /* the number, in the layout, of each selected field */
    uint32_t n_selected;
    bool has_paths; /* whether the caller must read some of those fields to get what is wanted */
    void *owner;
} fio_projection;

/* A segment, and how a catalog reads it. */
typedef struct {
    const fio_segment *segment;               /* may be NULL if its records are never asked for */
    const fio_projection *const *projections; /* one per layout; only fio_request_run needs them */
    bool verify;                              /* whether the data's checksums are checked */
    void *owner;
} fio_shard;

enum {
    FIO_SPAN_CHECK = 1,      /* its bytes have yet to be compared with `crc` */
    FIO_SPAN_COMPRESSED = 2, /* `nbytes` is the compressed size, and `dims` describe the contents */
    FIO_SPAN_HINTED = 4,     /* the kernel has been told that they will be read */
    FIO_SPAN_UNOPENED = 8,   /* it is to be all of the file whose path is at `data` */
    FIO_SPAN_NULL = 64,      /* it has no bytes, since its value is null */
    FIO_SPAN_IRREGULAR = 128, /* likewise, since its value is no array: the caller reads it */
    FIO_SPAN_SLICED = 256,    /* it has been narrowed to its row's slice */
    FIO_SPAN_NARROW = 512,    /* its integers have yet to become the int64 of its field */
    FIO_SPAN_ENCODED = 1024,  /* it is a member, whose value only its segment's owner can make */
};

typedef struct {
    const uint8_t *data; /* NULL if the bytes must be read from `file` with pread */
    fio_file *file;      /* NULL once they are in ordinary memory */
    uint64_t offset;     /* in `file` */
    uint64_t nbytes;     /* as stored */
    const int64_t *dims; /* as many as the field's rank */
    union {
        uint8_t *destination; /* set by the caller for fio_request_fetch, which clears it */
        const struct fio_input *narrow; /* under FIO_SPAN_NARROW: how to widen them */
    };
    uint32_t crc;   /* the CRC32C of the stored bytes */
    uint32_t flags; /* FIO_SPAN_... */
    /* A slice is checked with the bytes around it. `crc` is then taken from `seed` on, and the data
     * starts `lead_nbytes` in. Both are 0 for a whole field. */
    uint32_t seed, lead_nbytes;
} fio_span;

/* ---- The .fio format, as docs/format.md specifies it ---------------------------------------- */

/* A frame: u32 check, u32 header size, u16 schema, u8 flags, then the fields' entries. */
#define FIO_FRAME_FIXED_NBYTES 11
#define FIO_FRAME_MAX_HEADER_NBYTES (64u << 20)
#define FIO_FRAME_INLINE_SCHEMA 0xFFFFu /* as the schema: its text comes before the entries */
#define FIO_FRAME_COMPRESSED 1u         /* a flag: each entry has a compressed size, or 0 */
#define FIO_MAX_VARINT_NBYTES 9

typedef struct {
    uint64_t extent;   /* the number of the extent */
    uint64_t place;    /* how many entries come before this one in it */
    uint64_t capacity; /* how many it holds */
} fio_index_entry;

/* Where the index keeps a record's entry. */
fio_index_entry fio_index_entry_of(uint64_t number);

/* Writes 7 bits a byte, low bits first, and returns the end. The value is below 2**63. */
uint8_t *fio_put_varint(uint8_t *out, uint64_t value);

/* Returns the end of the number at `at`, or NULL if it does not end before `end` or in 63 bits. */
const uint8_t *fio_get_varint(const uint8_t *at, const uint8_t *end, int64_t *out);

/* Fills in a frame's first four bytes, once the rest of its header is there. */
void fio_seal_frame(uint8_t *header, uint32_t header_nbytes, uint32_t salt, uint64_t number);

typedef struct {
    uint32_t nbytes;        /* of the whole header; the fields' bytes follow it */
    uint32_t schema;        /* its number, or FIO_FRAME_INLINE_SCHEMA */
    uint8_t flags;          /* FIO_FRAME_... */
    const uint8_t *text;    /* of an inline schema, else NULL */
    uint32_t text_nbytes;   /* 0 without one */
    const uint8_t *entries; /* they run to the end of the header */
} fio_frame_header;

/* These two take a frame in ordinary memory, of which `nbytes` may be read. They check bounds but
 * no checksum, and return FIO_OUT_OF_BOUNDS if it is cut short and FIO_BAD_HEADER if malformed. */
fio_status fio_parse_frame_header(const uint8_t *frame, uint64_t nbytes, fio_frame_header *header);

/* Fills in a span for each field of the layout, and layout.n_dims of `dims`. */
fio_status fio_parse_frame_fields(const uint8_t *frame, uint64_t nbytes, const fio_layout *layout,
                                  fio_span *spans, int64_t *dims);

/* Moves *offset to the first place before `stop` that may hold the header of one of the n_numbers
 * records from *number on, and *number to that record; or else *offset to `stop`. Chance alone can
 * make such a header, so the caller goes on to check the frame's fields. */
fio_status fio_find_frame(const fio_segment *segment, uint64_t *offset, uint64_t stop,
                          uint64_t *number, uint64_t n_numbers);

/* ---- What to build -------------------------------------------------------------------------- */

/* clang-format off */
typedef enum {
    FIO_U8, FIO_I8, FIO_U16, FIO_I16, FIO_U32, FIO_I32, FIO_U64, FIO_I64,
    FIO_F16, FIO_BF16, FIO_F32, FIO_F64,
} fio_type;
/* clang-format on */

/* How one field becomes one output. All zeros is a plain copy. */
typedef struct {
    bool convert;         /* from `from` to `to`, then add the shift */
    uint32_t swap_nbytes; /* first reverse the bytes of each unit of this size: 0, 2, 4 or 8 */
    uint32_t lanes;       /* numbers per item when converting: 2 for complex, else 1 */
    fio_type from, to;
    /* To an integer: values outside [low, high], read as the type `from`, are unfit. */
    uint64_t low, high, shift;
    /* From a float to an integer: so are fractions, and values outside [real_low, real_high]. */
    double real_low, real_high;
    /* To a float: values are rounded, and finite ones that overflow are unfit. */
    double real_shift;
    bool bounded; /* from an integer to float64: values outside [low, high] are unfit too */
} fio_conversion;

/* How an output reads a field of one type. */
typedef struct fio_input {
    uint64_t item_nbytes; /* as stored; a power of two if it is converted */
    fio_conversion conversion;
} fio_input;

typedef enum {
    FIO_PAD,    /* stack, padding every axis to the largest */
    FIO_PACK,   /* join along one axis */
    FIO_LOAD,   /* build nothing: bring each span into memory, checked, for the caller to read */
    FIO_DECODE, /* have a decoder make each span an array, and stack those, padded on one axis */
} fio_mode;

/* The arrays that an output can give. A length is a row's size on output.axis, after max_length. */
enum {
    FIO_VALUES,    /* the data */
    FIO_LENGTHS,   /* int64: each row's length */
    FIO_MASK,      /* not FIO_PACK, a byte per row and place on the axis: 1 for data, else 0 */
    FIO_OFFSETS,   /* FIO_PACK, int32: where each row starts, and then the total */
    FIO_POSITIONS, /* FIO_PACK, int64: 0, 1, 2, ... from the start of each row */
    FIO_SEGMENTS,  /* FIO_PACK, int64: the row of each place on the axis */
    FIO_CROPS,     /* FIO_DECODE, decoding.crop_nbytes per row: which part the decoder took */
    FIO_DECODED,   /* FIO_DECODE, a byte per row: 0 if its job was bad, else 1 */
    FIO_N_ARRAYS,
};

/* Each row's values grow by the first dimensions of a field in the rows before it. */
typedef struct {
    uint32_t selected; /* which of a projection's fields; its rank is at least 1 */
    fio_type type;     /* of the output: an integer */
} fio_shift_by;

/* How an output of the mode FIO_DECODE gets its rows. Outputs that have the same field and the same
 * decoder share their jobs, so that a field is decoded once. They must have the same lengths. */
typedef struct {
    const struct fio_decoder *decoder;
    const void *options;        /* this output's, of a type that the decoder knows */
    int64_t dims[FIO_MAX_RANK]; /* of a row; -1 on the output's axis, if that must be measured */
    uint64_t crop_nbytes;
} fio_decoding;

/* FIO_LOAD reads only `mode`, `selected` and `inputs`. FIO_DECODE converts and cuts nothing, and
 * pads on the right; with no `fill`, its decoder writes the padding. */
typedef struct {
    fio_mode mode;
    uint32_t selected;            /* which of a projection's fields it is built from */
    const fio_input *inputs;      /* one per trait in recipe.accepted[1 + selected] */
    uint32_t rank;                /* that the field has in every row */
    uint32_t axis;                /* that is cut, measured and joined; below the rank, or 0 */
    uint64_t item_nbytes;         /* of FIO_VALUES */
    bool wanted[FIO_N_ARRAYS];    /* only FIO_VALUES, if the rank is 0 */
    bool same_shape;              /* refuse rows that would need padding */
    bool axis_must_vary;          /* refuse rows that differ only on other axes than `axis` */
    bool pad_left;                /* on `axis`; the others are padded at their end */
    int64_t max_length;           /* each row's `axis` is cut to this; INT64_MAX for no cut */
    int64_t multiple_of;          /* the padded width is rounded up to this; at least 1 */
    const int64_t *widths;        /* ascending; the first that fits is the padded width */
    size_t n_widths;              /* 0 to pad to the longest row */
    const uint8_t *fill;          /* the item that pads, or NULL to refuse padding */
    const uint8_t *first;         /* the item that replaces each row's first element, or NULL */
    const fio_shift_by *shift_by; /* for FIO_PACK, or NULL */
    const fio_decoding *decoding; /* for FIO_DECODE, else NULL */
} fio_output;

/* Distinct traits, for one place in the projections' lists. */
typedef struct {
    const void *const *traits;
    uint32_t count;
    uint32_t n_required; /* in a recipe: each of the first so many must be in the batch */
} fio_trait_set;

/* It fits a batch that has only accepted traits, and every required one. Traits are required since
 * one type more or less can change the output's: ints alone give int64, but beside floats not. */
typedef struct {
    const fio_trait_set *accepted; /* one per trait of a projection */
    size_t n_accepted;
    const fio_output *outputs;
    size_t n_outputs;
    void *owner;
} fio_recipe;

/* ---- Requests ------------------------------------------------------------------------------- */

/* Where one output finds its field in a row, and how it reads it. */
typedef struct {
    uint32_t field;
    const fio_input *input;
} fio_binding;

/* fio_request_add makes a row that the core locates. For a record that is already in memory, the
 * caller sets `layout`, `projection` and `spans`, and leaves the rest zero. */
typedef struct {
    const fio_layout *layout;         /* NULL until it is located */
    const fio_projection *projection; /* likewise */
    fio_span *spans;                  /* one per field of the layout */
    const fio_shard *shard;           /* NULL for a row that the caller filled in */
    const fio_segment *segment;       /* the shard's */
    uint64_t number;                  /* within the segment */
    uint64_t offset, end;             /* of a .fio frame, once it is located */
    const fio_frame_header *header;   /* checked, for a frame that carries its own schema */
    const fio_binding *bindings;      /* one per output, once a recipe is matched */
    uint32_t variant;                 /* which of request.variants its projection is */
    bool renumbered;                  /* whether `number` has been taken from frames.numbers */
} fio_row;

/* Elements `start` to `stop`, on the first axis, of a record whose fields have `length` of them. */
typedef struct {
    int64_t start, stop, length;
} fio_slice;

/* What a field of a joined row holds. All but the first are int64, as is the first once widened. */
typedef enum {
    FIO_JOIN_VALUES,    /* the runs end to end, then padding */
    FIO_JOIN_POSITIONS, /* 0, 1, 2, ... from the start of each run, and of the padding */
    FIO_JOIN_LABELS,    /* the values, with -100 at each run's start and in the padding */
    FIO_JOIN_TARGETS,   /* each value's next in its run, else -100 */
    FIO_JOIN_NEXT,      /* each value's next in any of the row's runs, else -100 */
} fio_role;

typedef struct {
    fio_role role;
    uint32_t output;     /* of the runs' recipe, which joins them with FIO_PACK */
    const uint8_t *fill; /* the item, as that output has them, that pads FIO_JOIN_VALUES */
    /* Of that output's items to int64, or a plain copy; it never fails. Positions are counted in
     * uint16 if this converts, and else in int64. */
    fio_conversion widening;
} fio_joined_field;

/* An element is -100 among labels and targets wherever this output has this item. */
typedef struct {
    uint32_t output; /* of the runs' recipe; its rank is 1, and its items have 1, 2, 4 or 8 bytes */
    const uint8_t *item;
} fio_join_mask;

/* Rows of a request that are made of slices of records. Each slice is a run. */
typedef struct fio_join {
    const struct fio_join *next;      /* or NULL */
    struct fio_request *runs;         /* a row and a slice for each run, in order */
    const int64_t *rows;              /* the rows that are made; NULL for all of the request's */
    const int64_t *firsts;            /* each one's first run, and then the number of runs */
    size_t n_rows;                    /* each has at least one run */
    int64_t length;                   /* of a row; its runs may hold fewer elements, or one more */
    const fio_layout *layout;         /* of a row */
    const fio_projection *projection; /* likewise */
    const fio_joined_field *fields;   /* one per field of the layout */
    const fio_join_mask *masks;
    size_t n_masks;
} fio_join;

typedef struct {
    uint8_t *data; /* NULL until the batch is placed, and for an array that is not wanted */
    uint64_t nbytes;
} fio_array;

typedef struct {
    int64_t dims[FIO_MAX_RANK];     /* one padded row's; for FIO_PACK the whole array's */
    fio_array arrays[FIO_N_ARRAYS]; /* in C order */
    uint32_t varying;               /* bit k is set if the rows differ on axis k */
} fio_result;

/* The first failure of a request. fio_status says which members apply to each. */
typedef struct {
    fio_status status; /* FIO_OK while there is none */
    int error;         /* errno */
    size_t row;        /* that was being read or measured */
    size_t output;     /* that was being planned or filled */
    uint32_t field;    /* the number, in the row's layout, of the field that was being read */
} fio_problem;

typedef struct fio_request {
    /* Set by the caller, after fio_request_init. */
    const fio_recipe *const *known; /* recipes to try before FIO_NEEDS_RECIPE */
    size_t n_known;
    const fio_recipe *recipe; /* the core sets it, if a known one fits */
    uint64_t limit_nbytes;    /* for all the batch's arrays together */
    bool own_memory;          /* ask with FIO_NEEDS_MEMORY instead of using fio_buffer_acquire */
    const fio_slice *slices;  /* NULL, or one per row: fio_request_run takes only that of it */
    const fio_join *joins;    /* NULL, or a list; it is cleared once their rows are filled in */
    const uint64_t *seeds;    /* NULL, or one per row: all that its random choices depend on */
    bool decodes;             /* whether its recipe may have outputs of the mode FIO_DECODE */
    bool unopened;            /* whether locating must open spans under FIO_SPAN_UNOPENED */
    /* Read by the caller. */
    struct fio_job *jobs; /* once a recipe is matched: in the order of the outputs, then of rows */
    size_t n_jobs;
    size_t n_declined; /* of those, when a call last ended for FIO_NEEDS_LENGTHS or _DECODING */
    fio_row *rows;
    size_t n_rows;
    const fio_projection **variants; /* the rows' distinct projections, in order of appearance */
    size_t n_variants;
    const fio_trait_set *found; /* the traits that the rows have; NULL if they differ in number */
    size_t n_found;
    /* One per output, once planned. The caller may take an acquired array over, by setting its
     * data to NULL, and must then release it. */
    fio_result *results;
    uint64_t total_nbytes; /* of all arrays, each rounded up to FIO_ALIGNMENT, once planned */
    fio_problem problem;
    fio_supply supply;
    bool compressed; /* whether some span is */
    /* private */
    size_t n_results;
    struct fio_block *blocks;
    struct fio_opened *opened;
    uint8_t *free_start, *free_end, *window;
    struct fio_request *next;
    int stage, progress;
    bool cold, is_taken;
    uint8_t first_block[768]; /* enough for most single records */
} fio_request;

/* Makes n_rows empty rows, all of which must be filled in. The struct must not move until it is
 * freed. Free it even if this fails. */
fio_status fio_request_init(fio_request *request, size_t n_rows);

/* Releases all its memory, and the arrays that were not taken over. It follows no pointer of the
 * caller's, so its recipe and its shards may be gone already. */
void fio_request_free(fio_request *request);

/* Memory that lasts as long as the request, for the spans of rows that the caller fills in. */
void *fio_request_allocate(fio_request *request, size_t nbytes);

/* The functions below describe a failure in request.problem, and then keep returning it. */

/* Finds every row's layout and spans. May return FIO_NEEDS_RUNS, _LAYOUT or _MEMBERS. */
fio_status fio_request_locate(fio_request *request);

/* Finishes locating a row, given what the text of its `header` describes. */
fio_status fio_request_resolve(fio_request *request, size_t row, const fio_layout *layout,
                               const fio_projection *projection);

/* Copies each located span that has a destination there, checks it, and points it at the copy. */
fio_status fio_request_fetch(fio_request *request);

/* Checks every located span, and keeps nothing. */
fio_status fio_request_check(fio_request *request);

/* Only to fetch ahead: FIO_NEEDS_BYTES until the cache holds the selected fields of all rows that
 * have a place. It makes no joins, and the request is of no other use afterwards. */
fio_status fio_request_survey(fio_request *request);

/* Builds the batch in request.results, as far as it can without the caller. It needs a row. */
fio_status fio_request_run(fio_request *request);

/* Forgets a recipe that had only outputs of the mode FIO_LOAD, once the caller has given the rows
 * further fields from those. The next run matches another. */
void fio_request_rematch(fio_request *request);

/* Whether the batch is built. */
bool fio_request_is_done(const fio_request *request);

/* The answer to FIO_NEEDS_MEMORY. The memory is aligned to FIO_ALIGNMENT, and stays the caller's.
 */
void fio_request_place(fio_request *request, uint8_t *memory);

/* ---- Decoders ------------------------------------------------------------------------------- */

#define FIO_N_SCRATCH 3

/* Memory that is used for one job after another. It starts as zeros. */
typedef struct {
    uint8_t *data;
    size_t nbytes;
} fio_scratch;

/* NULL if out of memory. What it held is lost. */
uint8_t *fio_reserve(fio_scratch *scratch, size_t nbytes);

typedef enum {
    FIO_JOB_WAITING,
    FIO_JOB_DECLINED, /* it is left to the caller */
    FIO_JOB_DONE,
    FIO_JOB_BAD, /* the caller could not decode it either: its rows become zeros, of length 0 */
} fio_job_state;

typedef struct fio_job {
    fio_request *request;
    size_t row, output; /* the first output that it fills; fio_job_next gives the others */
    int64_t length;     /* on the output's axis; -1 until it is measured */
    void *note;         /* decoder.note_nbytes of zeros, which are the decoder's to change */
    fio_job_state state;
} fio_job;

/* Its functions run on any thread, outside the guard, and so reach the field only through
 * fio_job_read. They return FIO_OK, FIO_DECLINED, FIO_NO_MEMORY, or what a read failed with. After
 * FIO_NEEDS_BYTES the job comes again. A function that is NULL declines every job. */
typedef struct fio_decoder {
    /* Sets job.length from the field's header, before the batch has memory. It is called only where
     * decoding.dims lacks the length. A job that it declines is never given to `decode`. */
    fio_status (*measure)(fio_job *job, fio_scratch scratch[FIO_N_SCRATCH]);
    /* Writes the row's FIO_VALUES, and its FIO_CROPS if they are wanted, in each of the job's
     * outputs. A row has the padded dimensions of request.results. */
    fio_status (*decode)(fio_job *job, fio_scratch scratch[FIO_N_SCRATCH]);
    size_t note_nbytes;
    bool reads_parts; /* whether a field is not worth fetching whole, ahead of the reads */
} fio_decoder;

/* The size of the job's field. */
uint64_t fio_job_nbytes(const fio_job *job);

/* Points *data at these bytes of the field that an output has in the job's row, checked. They are
 * copied into the scratch, unless they are in ordinary memory already. */
fio_status fio_job_read(const fio_job *job, size_t output, uint64_t offset, uint64_t nbytes,
                        fio_scratch *scratch, const uint8_t **data);

/* The job's next output after this one, or recipe.n_outputs. */
size_t fio_job_next(const fio_job *job, size_t output);

/* The job's row in an array of an output, or NULL if that array is not wanted. */
void *fio_job_row(const fio_job *job, size_t output, int array);

/* The jobs that fill an output, one for each row. */
fio_job *fio_jobs_of(const fio_request *request, size_t output);

/* ---- Threads -------------------------------------------------------------------------------- */

typedef struct fio_workers fio_workers;

/* Threads that call fio_request_run on what is submitted. They do not survive fork(): a child must
 * leave the object alone. One thread submits, waits and stops. NULL if out of memory. */
fio_workers *fio_workers_start(unsigned n_threads);

/* The request is the workers' until it has run, or until they are stopped. */
void fio_workers_submit(fio_workers *workers, fio_request *request);

/* Whether the request has run. It may have stopped at any status: run it again to see which. */
bool fio_workers_poll(fio_workers *workers, const fio_request *request);

/* Returns when the request has run. Rather than sleep, the caller runs waiting requests itself,
 * unless they decode: one of those would keep it long after its own was ready. */
void fio_workers_wait(fio_workers *workers, fio_request *request);

/* Finishes the requests that have begun, drops the others, and frees the object. */
void fio_workers_stop(fio_workers *workers);

#pragma GCC visibility pop

#endif
