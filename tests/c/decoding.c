/* The mode FIO_DECODE, with a decoder of clips: a header, and then a byte for each sample. */
#include "check.h"

#include <fcntl.h>
#include <unistd.h>

enum { N_CLIPS = 12, CLIP_NBYTES = 100000, N_CHANNELS = 2, FILL = 9 };
enum { PLAIN, ODD_HEADER, ODD_SAMPLES, BAD }; /* the kinds of clip */

typedef struct {
    int32_t kind, start, length; /* of the part that is wanted */
} header;

static uint8_t content[N_CLIPS][CLIP_NBYTES];
static int64_t offsets[N_CLIPS], sizes[N_CLIPS];
static uint32_t checksums[N_CLIPS];
static header headers[N_CLIPS];
static int n_decoded;

static void build_clips(void)
{
    random_bytes(content, sizeof content);
    for (int k = 0; k < N_CLIPS; k++) {
        headers[k] = (header){k <= BAD ? k : PLAIN, 50000 + (int32_t)(random_u64() % 40000),
                              (int32_t)(random_u64() % 50)};
        memcpy(content[k], &headers[k], sizeof(header));
        offsets[k] = k * CLIP_NBYTES;
        sizes[k] = CLIP_NBYTES;
        checksums[k] = fio_crc32c(0, content[k], CLIP_NBYTES);
    }
}

static fio_status measure(fio_job *job, fio_scratch *scratch)
{
    const uint8_t *data;
    TRY(fio_job_read(job, job->output, 0, sizeof(header), scratch, &data));
    const header *found = memcpy(job->note, data, sizeof(header));
    job->length = found->length;
    return found->kind == ODD_HEADER ? FIO_DECLINED : FIO_OK;
}

/* Channel c is the samples plus c. */
static void write_rows(const fio_job *job, const uint8_t *samples, int32_t start)
{
    for (size_t k = job->output; k < job->request->recipe->n_outputs; k = fio_job_next(job, k)) {
        uint8_t *row = fio_job_row(job, k, FIO_VALUES);
        int32_t *crop = fio_job_row(job, k, FIO_CROPS);
        for (int c = 0; c < N_CHANNELS; c++)
            for (int64_t at = 0; at < job->length; at++)
                row[c * job->request->results[k].dims[1] + at] = (uint8_t)(samples[at] + c);
        if (crop)
            *crop = start;
    }
}

static fio_status decode(fio_job *job, fio_scratch *scratch)
{
    const header *found = job->note;
    const uint8_t *samples;
    CHECK(found->kind != ODD_HEADER);
    if (found->kind != PLAIN)
        return FIO_DECLINED;
    TRY(fio_job_read(job, job->output, found->start, found->length, scratch, &samples));
    write_rows(job, samples, found->start);
    n_decoded++;
    return FIO_OK;
}

static const fio_decoder decoder = {measure, decode, sizeof(header), true};
static const fio_decoding decoding = {&decoder, NULL, {N_CHANNELS, -1}, sizeof(int32_t)};
static const fio_input input = {.item_nbytes = 1};
#define CLIPS(...) \
    {.mode = FIO_DECODE, \
     .inputs = &input, \
     .rank = 2, \
     .axis = 1, \
     .item_nbytes = 1, \
     .fill = (const uint8_t[]){FILL}, \
     .decoding = &decoding, \
     __VA_ARGS__}
static const fio_output outputs[] = {
    CLIPS(.multiple_of = 16, .wanted = {[FIO_VALUES] = true,
                                        [FIO_LENGTHS] = true,
                                        [FIO_MASK] = true,
                                        [FIO_CROPS] = true,
                                        [FIO_DECODED] = true}),
    CLIPS(.multiple_of = 1, .widths = (const int64_t[]){70}, .n_widths = 1,
          .wanted = {[FIO_VALUES] = true}),
};

static const void *const traits[] = {"one field", "bytes"};
static const fio_trait_set accepted[] = {{&traits[0], 1, 1}, {&traits[1], 1, 1}};
static const fio_recipe recipe = {accepted, 2, outputs, 2, NULL};
static const fio_layout layout = {&(const fio_field){1, 1}, 1, 1, NULL};
static const fio_projection projection = {traits, &(const uint32_t){0}, 1, false, NULL};

/* Does the caller's part, and counts the rounds in which bytes were given, and those bytes. */
static fio_status finish(fio_request *request, int *n_rounds, uint64_t *given_nbytes)
{
    for (;;) {
        fio_status status = fio_request_run(request);
        if (status == FIO_NEEDS_BYTES) {
            ++*n_rounds;
            for (size_t k = 0; k < request->supply.missing.count; k++) {
                fio_range range = request->supply.missing.items[k];
                range.data = (const uint8_t *)content + range.offset;
                *given_nbytes += range.nbytes;
                CHECK(fio_ranges_add(&request->supply.given, range) == FIO_OK);
            }
        } else if (status == FIO_NEEDS_LENGTHS) {
            CHECK(request->n_declined == 1 && request->jobs[ODD_HEADER].length < 0);
            request->jobs[ODD_HEADER].length = headers[ODD_HEADER].length;
        } else if (status == FIO_NEEDS_DECODING) {
            CHECK(request->n_declined == 3);
            for (int k = ODD_HEADER; k <= BAD; k++) {
                CHECK(request->jobs[k].state == FIO_JOB_DECLINED);
                write_rows(&request->jobs[k], content[k] + headers[k].start, headers[k].start);
                request->jobs[k].state = k == BAD ? FIO_JOB_BAD : FIO_JOB_DONE;
            }
        } else {
            return status;
        }
    }
}

static void check_batch(const fio_request *request)
{
    const fio_array *arrays = request->results[0].arrays;
    CHECK(request->results[0].dims[1] % 16 == 0 && request->results[1].dims[1] == 70);
    for (int i = 0; i < N_CLIPS; i++) {
        int64_t length = i == BAD ? 0 : headers[i].length;
        CHECK(((int64_t *)arrays[FIO_LENGTHS].data)[i] == length);
        CHECK(((int32_t *)arrays[FIO_CROPS].data)[i] == (i == BAD ? 0 : headers[i].start));
        CHECK(arrays[FIO_DECODED].data[i] == (i != BAD));
        for (const fio_result *result = request->results; result < request->results + 2; result++)
            for (int64_t at = 0, width = result->dims[1]; at < width; at++) {
                CHECK(result > request->results
                      || arrays[FIO_MASK].data[i * width + at] == (at < length));
                for (int c = 0; c < N_CHANNELS; c++) {
                    uint8_t sample = at < length ? content[i][headers[i].start + at] + c : FILL;
                    CHECK(result->arrays[FIO_VALUES].data[(i * N_CHANNELS + c) * width + at]
                          == (i == BAD ? 0 : sample));
                }
            }
    }
}

static fio_status batch_of(fio_file *file, bool verify, int *n_rounds, uint64_t *given_nbytes)
{
    fio_segment segment = {.locator = FIO_TABLE,
                           .file = file,
                           .n_layouts = 1,
                           .layouts = (const fio_layout *[]){&layout},
                           .table = {.offsets = offsets, .dims = sizes, .checksums = checksums}};
    fio_shard shard = {&segment, (const fio_projection *[]){&projection}, verify, NULL};
    fio_request request;
    CHECK(fio_request_init(&request, N_CLIPS) == FIO_OK);
    for (int i = 0; i < N_CLIPS; i++)
        request.rows[i] = (fio_row){.shard = &shard, .segment = &segment, .number = (uint64_t)i};
    request.recipe = &recipe;
    request.decodes = true;
    n_decoded = *n_rounds = 0;
    *given_nbytes = 0;
    fio_status status = finish(&request, n_rounds, given_nbytes);
    if (status == FIO_OK) {
        check_batch(&request);
        CHECK(n_decoded == N_CLIPS - 3); /* once for both outputs, however often the stage ran */
    } else {
        CHECK(request.problem.row == 7);
    }
    fio_request_free(&request);
    return status;
}

void test_decoding(void)
{
    fio_file file;
    int n_rounds;
    uint64_t given_nbytes;
    do
        build_clips();
    while (!headers[7].length);
    for (fio_io io = FIO_IO_MMAP; io <= FIO_IO_PREAD; io++) {
        const char *path = scratch_file(content, sizeof content);
        CHECK(fio_file_open(&file, path, io, false) == FIO_OK);
        CHECK(batch_of(&file, false, &n_rounds, &given_nbytes) == FIO_OK);
        CHECK(batch_of(&file, true, &n_rounds, &given_nbytes) == FIO_OK);

        /* A part is checked, though its field was sound when it was first read. */
        int fd = open(path, O_WRONLY);
        uint8_t changed = ~content[7][headers[7].start];
        CHECK(pwrite(fd, &changed, 1, offsets[7] + headers[7].start) == 1 && close(fd) == 0);
        CHECK(batch_of(&file, true, &n_rounds, &given_nbytes) == FIO_BAD_CHECKSUM);
        fio_file_close(&file);

        /* From a store: one round for all the headers, one for all the parts, and nothing else. */
        CHECK(fio_file_open_fetched(&file, "", sizeof content, io) == FIO_OK);
        CHECK(batch_of(&file, false, &n_rounds, &given_nbytes) == FIO_OK);
        CHECK(n_rounds == 2 && given_nbytes <= N_CLIPS * (sizeof(header) + 50));
        CHECK(batch_of(&file, true, &n_rounds, &given_nbytes) == FIO_OK && n_rounds <= 2);
        fio_file_close(&file);
    }
}
