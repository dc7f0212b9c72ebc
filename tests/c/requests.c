/* Whole batches, from a table and from .fio frames, in this thread and in workers. */
#include "check.h"

enum { N_RECORDS = 60, N_ROWS = 24, SALT = 77 };

static const fio_field field = {.rank = 1, .item_nbytes = 1};
static const fio_layout layout = {.fields = &field, .n_fields = 1, .n_dims = 1};
static const fio_layout *const layouts[] = {&layout};

/* One file of frames behind an index extent, which a table also describes. */
static uint8_t image[8 * 64 + N_RECORDS * 320];
static size_t file_nbytes;
static int64_t offsets[N_RECORDS], sizes[N_RECORDS];
static uint32_t checksums[N_RECORDS];

static void build_file(void)
{
    uint8_t *at = image + 8 * 64;
    for (uint64_t number = 0; number < N_RECORDS; number++) {
        uint8_t data[300], *header = at;
        sizes[number] = number % 9 ? (int64_t)(random_u64() % sizeof data) : 0;
        random_bytes(data, sizeof data);
        checksums[number] = fio_crc32c(0, data, sizes[number]);
        memcpy(image + 8 * number, &(uint64_t){at - image}, 8);
        memset(header, 0, FIO_FRAME_FIXED_NBYTES);
        at = fio_put_varint(at + FIO_FRAME_FIXED_NBYTES, sizes[number]);
        at = (uint8_t *)memcpy(at, &checksums[number], 4) + 4;
        header[4] = (uint8_t)(at - header);
        fio_seal_frame(header, header[4], SALT, number);
        offsets[number] = at - image;
        at = (uint8_t *)memcpy(at, data, sizes[number]) + sizes[number];
    }
    file_nbytes = at - image;
}

static const void *const traits[] = {"one field named x", "bytes"};
static const uint32_t first_field = 0;
static const fio_projection projection = {
    .traits = traits, .fields = &first_field, .n_selected = 1};
static const fio_projection *const projections[] = {&projection};

typedef struct {
    fio_file file;
    fio_segment segment;
    fio_shard shard;
} dataset;

static void open_dataset(dataset *data, fio_locator locator, fio_io io)
{
    static const int64_t zero = 0;
    CHECK(fio_file_open(&data->file, scratch_file(image, file_nbytes), io, false) == FIO_OK);
    data->segment = (fio_segment){
        .locator = locator,
        .file = &data->file,
        .layouts = layouts,
        .n_layouts = 1,
        .table = {.offsets = offsets, .dims = sizes, .checksums = checksums},
        .frames = {.extents = &zero, .indexed = N_RECORDS, .salt = SALT},
    };
    data->shard = (fio_shard){&data->segment, projections, true, NULL};
}

static void point_at(fio_row *row, const dataset *data, int64_t number)
{
    row->shard = &data->shard;
    row->segment = &data->segment;
    row->number = (uint64_t)number;
}

/* Bytes plus one as int16, cut to 200 and padded on the left with -1; and the same bytes, packed.
 */
static const int16_t minus_one = -1;
static const fio_input widened = {
    1, {.convert = true, .lanes = 1, .from = FIO_U8, .to = FIO_I16, .high = 255, .shift = 1}};
static const fio_input plain = {.item_nbytes = 1};
static const fio_output outputs[] = {
    {.mode = FIO_PAD,
     .rank = 1,
     .item_nbytes = 2,
     .inputs = &widened,
     .pad_left = true,
     .wanted = {[FIO_VALUES] = true, [FIO_MASK] = true},
     .max_length = 200,
     .multiple_of = 16,
     .fill = (const uint8_t *)&minus_one},
    {.mode = FIO_PACK,
     .rank = 1,
     .item_nbytes = 1,
     .inputs = &plain,
     .max_length = INT64_MAX,
     .wanted = {[FIO_VALUES] = true, [FIO_OFFSETS] = true},
     .multiple_of = 1,
     .fill = (const uint8_t *)""},
};
static const fio_trait_set accepted[] = {{&traits[0], 1, 1}, {&traits[1], 1, 1}};
static const fio_recipe recipe = {accepted, 2, outputs, 2, NULL};
static const fio_recipe *const known[] = {&recipe};

static void begin(fio_request *request, const dataset *data, int64_t *indices)
{
    for (int i = 0; i < N_ROWS; i++)
        indices[i] = (int64_t)(random_u64() % N_RECORDS);
    indices[5] = 7;
    CHECK(fio_request_init(request, N_ROWS) == FIO_OK);
    for (int i = 0; i < N_ROWS; i++)
        point_at(&request->rows[i], data, indices[i]);
    request->known = known;
    request->n_known = 1;
}

static void check_batch(const fio_request *request, const int64_t *indices)
{
    const fio_array *padded = request->results[0].arrays, *packed = request->results[1].arrays;
    const int32_t *bounds = (const int32_t *)packed[FIO_OFFSETS].data;
    int64_t width = request->results[0].dims[0];
    CHECK(width % 16 == 0 && width <= 208 && bounds[0] == 0);
    for (int i = 0; i < N_ROWS; i++) {
        const uint8_t *record = image + offsets[indices[i]];
        int64_t size = sizes[indices[i]], start = width - (size < 200 ? size : 200);
        for (int64_t k = 0; k < width; k++) {
            int16_t value = ((const int16_t *)padded[FIO_VALUES].data)[i * width + k];
            CHECK(value == (k < start ? -1 : record[k - start] + 1));
            CHECK(padded[FIO_MASK].data[i * width + k] == (k >= start));
        }
        CHECK(bounds[i + 1] - bounds[i] == size);
        CHECK(!memcmp(packed[FIO_VALUES].data + bounds[i], record, size));
    }
}

static void workers_build_every_batch(const dataset *data, unsigned n_threads)
{
    enum { COUNT = 40 };
    fio_request requests[COUNT];
    int64_t indices[COUNT][N_ROWS];
    fio_workers *workers = fio_workers_start(n_threads);
    for (int k = 0; k < COUNT; k++) {
        begin(&requests[k], data, indices[k]);
        fio_workers_submit(workers, &requests[k]);
    }
    for (int k = 0; k < COUNT - 10; k++) { /* The last few are dropped, begun or not. */
        fio_workers_wait(workers, &requests[k]);
        CHECK(fio_workers_poll(workers, &requests[k]) && fio_request_is_done(&requests[k]));
        check_batch(&requests[k], indices[k]);
        fio_request_free(&requests[k]);
    }
    fio_workers_stop(workers);
    for (int k = COUNT - 10; k < COUNT; k++)
        fio_request_free(&requests[k]);
}

static void a_request_asks_for_what_it_lacks(const dataset *data)
{
    fio_request request;
    int64_t indices[N_ROWS];
    begin(&request, data, indices);
    request.n_known = 0;
    request.own_memory = true;
    CHECK(fio_request_run(&request) == FIO_NEEDS_RECIPE && request.n_variants == 1);
    request.recipe = &recipe;
    CHECK(fio_request_run(&request) == FIO_NEEDS_MEMORY);
    uint8_t *memory = aligned_alloc(FIO_ALIGNMENT, request.total_nbytes);
    fio_request_place(&request, memory);
    CHECK(fio_request_run(&request) == FIO_OK);
    check_batch(&request, indices);
    fio_request_free(&request);
    free(memory);

    begin(&request, data, indices);
    request.limit_nbytes = 100;
    CHECK(fio_request_run(&request) == FIO_TOO_LARGE);
    fio_request_free(&request);
}

static void damage_names_its_row(fio_locator locator, fio_io io, size_t at, fio_status expected)
{
    dataset data;
    fio_request request;
    int64_t indices[N_ROWS];
    image[at] ^= 4;
    open_dataset(&data, locator, io);
    image[at] ^= 4;
    begin(&request, &data, indices);
    CHECK(fio_request_run(&request) == expected && indices[request.problem.row] == 7);
    CHECK(fio_request_run(&request) == expected);
    fio_request_free(&request);
    fio_file_close(&data.file);
}

static void a_recipe_fits_only_with_every_required_trait_and_no_other(const dataset *data)
{
    const void *const two[] = {"text", traits[1]};
    const struct {
        fio_trait_set set;
        fio_status status;
    } cases[] = {
        {{two, 2, 0}, FIO_OK},
        {{two, 2, 1}, FIO_NEEDS_RECIPE},
        {{two, 1, 0}, FIO_NEEDS_RECIPE},
    };
    fio_output output = outputs[1];
    output.inputs = (fio_input[]){widened, plain};
    for (size_t k = 0; k < sizeof cases / sizeof *cases; k++) {
        fio_request request;
        int64_t indices[N_ROWS];
        fio_trait_set sets[] = {accepted[0], cases[k].set};
        fio_recipe other = {sets, 2, &output, 1, NULL};
        begin(&request, data, indices);
        request.n_known = 0;
        request.recipe = &other;
        CHECK(fio_request_run(&request) == cases[k].status);
        CHECK(cases[k].status != FIO_OK || request.rows[0].bindings->input == &output.inputs[1]);
        other.n_outputs = SIZE_MAX; /* as if it were freed first */
        fio_request_free(&request);
    }
}

static void columns_are_found_block_by_block_within_the_file(fio_io io)
{
    const int64_t width = 3, blocks[] = {100, 10, (int64_t)file_nbytes - 4};
    const fio_column column = {.dims = &width, .block_rows = 2, .block_offsets = blocks};
    dataset data;
    open_dataset(&data, FIO_COLUMNS, io);
    data.segment.columns = &column;
    for (int64_t number = 0; number < 6; number++) {
        fio_request request;
        uint8_t out[3];
        CHECK(fio_request_init(&request, 1) == FIO_OK);
        point_at(request.rows, &data, number);
        CHECK(fio_request_locate(&request) == (number < 5 ? FIO_OK : FIO_OUT_OF_BOUNDS));
        if (number < 5) {
            request.rows[0].spans[0].destination = out;
            CHECK(fio_request_fetch(&request) == FIO_OK);
            CHECK(!memcmp(out, image + blocks[number / 2] + number % 2 * 3, 3));
        }
        fio_request_free(&request);
    }
    fio_file_close(&data.file);
}

/* Rows from `first` on, in runs of `run` neighbours, of blocks of seven rows of three bytes. */
static fio_status take_rows(const dataset *data, int64_t first, int64_t run, size_t *bad_row)
{
    static const fio_output stacked = {.mode = FIO_PAD,
                                       .rank = 1,
                                       .item_nbytes = 1,
                                       .inputs = &plain,
                                       .wanted = {[FIO_VALUES] = true},
                                       .max_length = INT64_MAX,
                                       .multiple_of = 1};
    static const fio_recipe stacking = {accepted, 2, &stacked, 1, NULL};
    fio_request request;
    CHECK(fio_request_init(&request, N_ROWS) == FIO_OK);
    for (int64_t i = 0; i < N_ROWS; i++)
        point_at(&request.rows[i], data, first + i % run);
    request.known = &(const fio_recipe *){&stacking};
    request.n_known = 1;
    fio_status status = fio_request_run(&request);
    for (size_t i = 0; status == FIO_OK && i < N_ROWS; i++) {
        uint64_t number = request.rows[i].number;
        const uint8_t *row = image + data->segment.columns->block_offsets[number / 7];
        CHECK(!memcmp(request.results->arrays[FIO_VALUES].data + 3 * i, row + number % 7 * 3, 3));
    }
    *bad_row = request.problem.row;
    fio_request_free(&request);
    return status;
}

static void rows_of_columns_are_copied_across_blocks_but_not_past_the_end(fio_io io)
{
    const int64_t width = 3, blocks[] = {900, 10, 31, 500, (int64_t)file_nbytes - 10};
    const fio_column column = {.dims = &width, .block_rows = 7, .block_offsets = blocks};
    dataset data;
    open_dataset(&data, FIO_COLUMNS, io);
    data.segment.columns = &column;
    for (int64_t first = 0; first < 11; first++)
        for (int64_t run = 1; run <= N_ROWS; run++) {
            size_t bad_row; /* Record 31 is the first that the file lacks. */
            fio_status status = take_rows(&data, first, run, &bad_row);
            CHECK(status == (first + run > 31 ? FIO_OUT_OF_BOUNDS : FIO_OK));
            CHECK(status == FIO_OK || bad_row == (size_t)(31 - first));
        }
    fio_file_close(&data.file);
}

static void index_entries_follow_on_without_a_gap(void)
{
    fio_index_entry last = fio_index_entry_of(0);
    CHECK(last.extent == 0 && last.place == 0 && last.capacity == 64);
    for (uint64_t number = 1; number < 100000; number++) {
        fio_index_entry entry = fio_index_entry_of(number);
        bool full = last.place + 1 == last.capacity;
        CHECK(entry.extent == last.extent + full && entry.place == (full ? 0 : last.place + 1));
        CHECK(entry.capacity == 64 || 4 * entry.capacity <= number);
        last = entry;
    }
}

void test_requests(void)
{
    do
        build_file();
    while (!sizes[7]);
    for (fio_io io = FIO_IO_MMAP; io <= FIO_IO_PREAD; io++) {
        for (fio_locator locator = FIO_FRAMES; locator <= FIO_TABLE; locator++) {
            dataset data;
            open_dataset(&data, locator, io);
            workers_build_every_batch(&data, 0);
            workers_build_every_batch(&data, 3);
            a_request_asks_for_what_it_lacks(&data);
            a_recipe_fits_only_with_every_required_trait_and_no_other(&data);
            fio_file_close(&data.file);
            damage_names_its_row(locator, io, offsets[7] + sizes[7] - 1, FIO_BAD_CHECKSUM);
        }
        columns_are_found_block_by_block_within_the_file(io);
        rows_of_columns_are_copied_across_blocks_but_not_past_the_end(io);
        damage_names_its_row(FIO_FRAMES, io, offsets[7] - 1, FIO_BAD_HEADER);
        damage_names_its_row(FIO_FRAMES, io, 8 * 7, FIO_BAD_HEADER);
    }
    index_entries_follow_on_without_a_gap();
}
