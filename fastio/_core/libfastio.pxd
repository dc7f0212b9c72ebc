# The fields of csrc/fastio.h that the binding uses. The header says what they mean.
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

cdef extern from "fastio.h" nogil:
    enum:
        FIO_MAX_RANK, FIO_ALIGNMENT, FIO_MAX_VARINT_NBYTES
        FIO_FRAME_FIXED_NBYTES, FIO_FRAME_MAX_HEADER_NBYTES, FIO_FRAME_INLINE_SCHEMA
        FIO_FRAME_COMPRESSED, FIO_SPAN_CHECK, FIO_SPAN_COMPRESSED
        FIO_SPAN_NULL, FIO_SPAN_IRREGULAR
        FIO_VALUES, FIO_LENGTHS, FIO_MASK, FIO_OFFSETS, FIO_POSITIONS, FIO_N_ARRAYS
        FIO_SEGMENTS, FIO_BOXES, FIO_DECODED, FIO_N_LIBJPEG_FUNCTIONS

    ctypedef enum fio_status:
        FIO_OK, FIO_NEEDS_LAYOUT, FIO_NEEDS_RECIPE, FIO_NEEDS_DECOMPRESS, FIO_NEEDS_MEMORY
        FIO_NEEDS_RUNS, FIO_LENGTH_DIFFERS, FIO_BAD_OFFSETS, FIO_NO_FILL, FIO_WRONG_AXIS
        FIO_NEEDS_PIXELS, FIO_NEEDS_BYTES
        FIO_OS_ERROR, FIO_NO_MEMORY, FIO_NOT_A_FILE
        FIO_REPLACED, FIO_SHRUNK, FIO_OUT_OF_BOUNDS, FIO_BAD_HEADER, FIO_BAD_CHECKSUM
        FIO_SHAPES_DIFFER, FIO_TOO_LONG, FIO_UNFIT_VALUE, FIO_TOO_LARGE, FIO_OFFSETS_OVERFLOW
    ctypedef enum fio_io:
        FIO_IO_AUTO, FIO_IO_MMAP, FIO_IO_PREAD
    ctypedef enum fio_locator:
        FIO_FILES
        FIO_FRAMES, FIO_TABLE, FIO_COLUMNS, FIO_STRIPS, FIO_PIECES
    ctypedef enum fio_mode:
        FIO_PAD, FIO_PACK, FIO_LOAD, FIO_IMAGE
    ctypedef enum fio_crop:
        FIO_CROP_NONE, FIO_CROP_CENTER, FIO_CROP_RANDOM
    ctypedef enum fio_type:
        FIO_U8

    void fio_init()
    bint fio_use_isa(const char *name)
    void fio_set_memory(uint64_t nbytes)
    const char *fio_isa()
    uint32_t fio_crc32c(uint32_t crc, const void *data, size_t nbytes)
    void fio_permute(uint64_t size, uint64_t key, uint64_t start, size_t count, int64_t *out)
    void *fio_buffer_acquire(size_t nbytes)
    void fio_buffer_release(void *buffer)

    ctypedef struct fio_file:
        const uint8_t *map
        uint64_t size
        int64_t mtime_ns
        uint32_t sample
        bint fetched
        void *owner
    fio_status fio_file_open(fio_file *file, const char *path, fio_io io, bint growing)
    fio_status fio_file_narrow(fio_file *file, uint64_t size)
    fio_status fio_file_watch(fio_file *file, uint64_t start, uint64_t stop)
    fio_status fio_file_check(fio_file *file)
    fio_status fio_file_read(fio_file *file, uint64_t offset, uint64_t nbytes, void *out)
    void fio_file_close(fio_file *file)
    ctypedef struct fio_folder:
        char *names
        size_t names_nbytes
        int64_t *sizes
        size_t count
    fio_status fio_folder_list(fio_folder *folder, const char *path)
    void fio_folder_free(fio_folder *folder)
    void fio_start_writeback(int fd, uint64_t offset, uint64_t nbytes)
    fio_status fio_scan_tfrecord(fio_file *file, uint64_t *position, size_t capacity,
                                 int64_t *offsets, int64_t *sizes, uint32_t *checksums,
                                 size_t *count)

    ctypedef struct fio_range:
        fio_file *file
        uint64_t offset, nbytes
        const uint8_t *data
    ctypedef struct fio_ranges:
        fio_range *items
        size_t count
    ctypedef struct fio_supply:
        fio_ranges missing, given
    fio_status fio_file_open_fetched(fio_file *file, const char *path, uint64_t size, fio_io io)
    void fio_file_attach(fio_file *file)
    void fio_use_supply(fio_supply *supply)
    fio_status fio_ranges_add(fio_ranges *ranges, fio_range range)
    void fio_supply_free(fio_supply *supply)

    ctypedef struct fio_field:
        uint32_t rank
        uint64_t item_nbytes
    ctypedef struct fio_layout:
        const fio_field *fields
        uint32_t n_fields, n_dims
        void *owner
    ctypedef struct fio_table:
        const int64_t *offsets
        const int64_t *dims
        const int64_t *which
        const int64_t *dims_starts
        const uint32_t *checksums
    ctypedef struct fio_column:
        const int64_t *dims
        uint64_t block_rows
        const int64_t *block_offsets
        const int64_t *block_sizes
    ctypedef struct fio_level:
        uint32_t offset_nbytes
        int64_t size
    ctypedef struct fio_nest:
        const fio_level *levels
        uint32_t n_levels, first_node
        const int64_t *dims
        bint bits, irregular
    ctypedef struct fio_node:
        pass
    ctypedef struct fio_strips:
        const int64_t *starts
        size_t count
        const fio_nest *nests
        const fio_node *nodes
        size_t n_nodes
    ctypedef struct fio_frames:
        uint64_t indexed
        const int64_t *extents
        const int64_t *tail
        const int64_t *numbers
        uint32_t salt
        uint64_t *known
    ctypedef struct fio_listing:
        const char *root
        const char *names
        const int64_t *bounds
        const int64_t *labels
        uint64_t max_nbytes
        fio_io io
        bint gunzip
    ctypedef struct fio_segment:
        fio_listing listing
        fio_locator locator
        fio_file *file
        const fio_layout **layouts
        size_t n_layouts
        fio_frames frames
        fio_table table
        const fio_column *columns
        fio_strips strips
        void *owner
    ctypedef struct fio_projection:
        const void **traits
        const uint32_t *fields
        uint32_t n_selected
        void *owner
    ctypedef struct fio_shard:
        const fio_segment *segment
        const fio_projection **projections
        bint verify
        void *owner
    ctypedef struct fio_span:
        const uint8_t *data
        fio_file *file
        uint64_t offset, nbytes
        const int64_t *dims
        uint8_t *destination
        uint32_t crc, flags, seed, lead_nbytes

    ctypedef struct fio_index_entry:
        uint64_t extent, place, capacity
    fio_index_entry fio_index_entry_of(uint64_t number)
    uint8_t *fio_put_varint(uint8_t *out, uint64_t value)
    const uint8_t *fio_get_varint(const uint8_t *at, const uint8_t *end, int64_t *out)
    ctypedef struct fio_frame_header:
        uint32_t nbytes, schema
        uint8_t flags
        const uint8_t *text
        uint32_t text_nbytes
        const uint8_t *entries
    fio_status fio_parse_frame_header(const uint8_t *frame, uint64_t nbytes,
                                      fio_frame_header *header)
    fio_status fio_parse_frame_fields(const uint8_t *frame, uint64_t nbytes,
                                      const fio_layout *layout, fio_span *spans, int64_t *dims)
    void fio_seal_frame(uint8_t *header, uint32_t header_nbytes, uint32_t salt, uint64_t number)
    fio_status fio_find_frame(const fio_segment *segment, uint64_t *offset, uint64_t stop,
                              uint64_t *number, uint64_t n_numbers)

    ctypedef struct fio_stance:
        int32_t width, height, orientation
    ctypedef struct fio_jpeg:
        int32_t width, height, orientation
        uint64_t n_scans, decoded_nbytes
        bint is_progressive, has_end, is_too_short, is_plain
    bint fio_survey_jpeg(const uint8_t *data, size_t nbytes, fio_jpeg *jpeg)
    const char *fio_libjpeg_names[FIO_N_LIBJPEG_FUNCTIONS]
    ctypedef struct fio_libjpeg:
        void *functions[FIO_N_LIBJPEG_FUNCTIONS]
    bint fio_libjpeg_init(fio_libjpeg *library)
    ctypedef struct fio_box:
        int32_t left, top, right, bottom, flipped
    bint fio_libjpeg_decode(const fio_libjpeg *library, const uint8_t *data, size_t nbytes,
                            fio_box box, uint8_t *out)
    ctypedef struct fio_image:
        int32_t width, height
        fio_crop crop
        double fraction
        double scale[2]
        double ratio[2]
        bint flip, exif, planar
        uint64_t stream
        float mean[3]
        float std[3]
        const uint8_t *levels
        const fio_libjpeg *library
    ctypedef struct fio_image_limits:
        uint64_t pixels, nbytes, scans
    ctypedef struct fio_undecoded:
        size_t row, output

    ctypedef struct fio_shift_by:
        uint32_t selected
        fio_type type
    ctypedef struct fio_conversion:
        bint convert
        uint32_t swap_nbytes, lanes
        fio_type from_ "from"
        fio_type to
        uint64_t low, high, shift
        double real_low, real_high, real_shift
        bint bounded
    ctypedef struct fio_input:
        uint64_t item_nbytes
        fio_conversion conversion
    ctypedef struct fio_output:
        fio_mode mode
        uint32_t selected, rank, axis
        uint64_t item_nbytes
        const fio_input *inputs
        bint wanted[FIO_N_ARRAYS]
        bint same_shape, axis_must_vary, pad_left
        int64_t max_length, multiple_of
        const int64_t *widths
        size_t n_widths
        const uint8_t *fill
        const uint8_t *first
        const fio_shift_by *shift_by
        const fio_image *image
    ctypedef struct fio_trait_set:
        const void **traits
        uint32_t count, n_required
    ctypedef struct fio_recipe:
        const fio_trait_set *accepted
        size_t n_accepted
        const fio_output *outputs
        size_t n_outputs
        void *owner

    ctypedef struct fio_binding:
        uint32_t field
    ctypedef struct fio_row:
        const fio_layout *layout
        const fio_projection *projection
        fio_span *spans
        const fio_shard *shard
        const fio_segment *segment
        uint64_t number, offset, end
        const fio_frame_header *header
        const fio_binding *bindings
        uint32_t variant
    ctypedef struct fio_array:
        uint8_t *data
        uint64_t nbytes
    ctypedef struct fio_result:
        int64_t dims[FIO_MAX_RANK]
        fio_array arrays[FIO_N_ARRAYS]
    ctypedef struct fio_problem:
        fio_status status
        int error
        size_t row, output
        uint32_t field
    ctypedef struct fio_slice:
        int64_t start, stop, length
    ctypedef enum fio_role:
        FIO_JOIN_VALUES, FIO_JOIN_POSITIONS, FIO_JOIN_LABELS, FIO_JOIN_TARGETS, FIO_JOIN_NEXT
    ctypedef struct fio_joined_field:
        fio_role role
        uint32_t output
        const uint8_t *fill
        fio_conversion widening
    ctypedef struct fio_join_mask:
        uint32_t output
        const uint8_t *item
    ctypedef struct fio_request
    ctypedef struct fio_join:
        const fio_join *next
        fio_request *runs
        const int64_t *rows
        const int64_t *firsts
        size_t n_rows
        int64_t length
        const fio_layout *layout
        const fio_projection *projection
        const fio_joined_field *fields
        const fio_join_mask *masks
        size_t n_masks
    ctypedef struct fio_request:
        const fio_slice *slices
        const fio_join *joins
        const fio_recipe **known
        size_t n_known
        const fio_recipe *recipe
        uint64_t limit_nbytes
        bint own_memory
        const uint64_t *seeds
        fio_image_limits image_limits
        bint decodes
        fio_undecoded *undecoded
        size_t n_undecoded
        fio_row *rows
        size_t n_rows
        const fio_projection **variants
        size_t n_variants
        const fio_trait_set *found
        size_t n_found
        fio_result *results
        uint64_t total_nbytes
        fio_problem problem
        fio_supply supply
        bint compressed
    fio_status fio_request_init(fio_request *request, size_t n_rows)
    void fio_request_free(fio_request *request)
    void *fio_request_allocate(fio_request *request, size_t nbytes)
    fio_status fio_request_locate(fio_request *request)
    fio_status fio_request_resolve(fio_request *request, size_t row, const fio_layout *layout,
                                   const fio_projection *projection)
    fio_status fio_request_fetch(fio_request *request)
    fio_status fio_request_check(fio_request *request)
    fio_status fio_request_survey(fio_request *request)
    fio_status fio_request_run(fio_request *request)
    fio_status fio_request_draw(fio_request *request, const uint8_t *pixels, fio_stance stance)
    bint fio_request_is_done(const fio_request *request)
    void fio_request_place(fio_request *request, uint8_t *memory)

    ctypedef struct fio_workers:
        pass
    fio_workers *fio_workers_start(unsigned n_threads)
    void fio_workers_submit(fio_workers *workers, fio_request *request)
    bint fio_workers_poll(fio_workers *workers, const fio_request *request)
    void fio_workers_wait(fio_workers *workers, fio_request *request)
    void fio_workers_stop(fio_workers *workers)
