/* The locator for records that are a file each, with a label, and for spans that are a file. */
#include "internal.h"

#define GZIP_MAGIC "\x1f\x8b\x08"
#define MAGIC_NBYTES 3
#define MOST_DECODED_HINT_NBYTES (1u << 20) /* since a decoder may read only a part */

enum { CONTENT, LABEL, N_FIELDS };

struct fio_opened {
    fio_file file;
    int64_t nbytes; /* the dimension of its span */
    struct fio_opened *next;
};

static bool is_in_files(const fio_row *row)
{
    return row->segment && row->segment->locator == FIO_FILES;
}

static bool wants_content(const fio_row *row)
{
    const fio_projection *projection = row->projection;
    for (uint32_t k = 0; projection && k < projection->n_selected; k++)
        if (projection->fields[k] == CONTENT)
            return true;
    return !projection;
}

/* Makes a span of the file's first `max_nbytes`. */
static fio_status open_span(fio_request *request, const char *path, fio_io io, uint64_t max_nbytes,
                            fio_span *span)
{
    struct fio_opened *opened = fio_allocate(request, sizeof *opened);
    if (!opened)
        return FIO_NO_MEMORY;
    TRY(fio_file_open(&opened->file, path, io, false));
    opened->next = request->opened;
    request->opened = opened;
    opened->nbytes = (int64_t)min_u64(opened->file.size, max_nbytes);
    fio_set_span(span, &opened->file, 0, (uint64_t)opened->nbytes, &opened->nbytes);
    /* No read-ahead crosses files, so a batch announces even rows that are in order. */
    if (request->known && request->n_rows > 1) {
        fio_hints hints = {0};
        fio_hint(&hints, span->file, 0,
                 request->decodes ? min_u64(span->nbytes, MOST_DECODED_HINT_NBYTES) : span->nbytes);
        fio_hints_flush(&hints);
        span->flags |= FIO_SPAN_HINTED;
    }
    return FIO_OK;
}

static fio_status open_row(fio_request *request, fio_row *row)
{
    const fio_listing *listing = &row->segment->listing;
    static const int64_t size[1];
    if (!(row->spans = fio_allocate(request, N_FIELDS * sizeof(fio_span))))
        return FIO_NO_MEMORY;
    row->spans[CONTENT] = (fio_span){.data = (const uint8_t *)"", .dims = size};
    row->spans[LABEL] = (fio_span){.data = (const uint8_t *)&listing->labels[row->number],
                                   .nbytes = sizeof *listing->labels,
                                   .dims = size};
    fio_set_layout(row, 0);
    if (!wants_content(row))
        return FIO_OK;

    const int64_t *bounds = &listing->bounds[row->number];
    size_t root_nbytes = strlen(listing->root), name_nbytes = (size_t)(bounds[1] - bounds[0]);
    char *path = fio_allocate(request, root_nbytes + name_nbytes + 1);
    if (!path)
        return FIO_NO_MEMORY;
    memcpy(path, listing->root, root_nbytes);
    memcpy(path + root_nbytes, listing->names + bounds[0], name_nbytes);
    path[root_nbytes + name_nbytes] = 0;
    TRY(open_span(request, path, listing->io, listing->max_nbytes, &row->spans[CONTENT]));
    uint64_t found = row->spans[CONTENT].file->size;
    return listing->sizes && found != (uint64_t)listing->sizes[row->number] ? FIO_REPLACED : FIO_OK;
}

/* A file that starts as gzip does is left without a layout, for the caller to look into. */
static fio_status sniff(fio_row *row)
{
    fio_file *file = row->spans[CONTENT].file;
    char head[MAGIC_NBYTES];
    if (!file || !row->segment->listing.gunzip || file->size < sizeof head)
        return FIO_OK;
    TRY(fio_file_copy(file, 0, sizeof head, head));
    if (!memcmp(head, GZIP_MAGIC, sizeof head))
        row->layout = NULL;
    return FIO_OK;
}

fio_status fio_locate_files(fio_request *request)
{
    for (size_t i = 0; i < request->n_rows; i++) {
        fio_row *row = &request->rows[i];
        if (!is_in_files(row))
            continue;
        fio_at_row(request, i);
        TRY(open_row(request, row));
    }
    for (size_t i = 0; i < request->n_rows; i++)
        if (is_in_files(&request->rows[i])) {
            fio_at_row(request, i);
            TRY(sniff(&request->rows[i]));
        }
    return FIO_OK;
}

fio_status fio_open_spans(fio_request *request)
{
    for (size_t i = 0; i < request->n_rows; i++) {
        fio_row *row = &request->rows[i];
        for (uint32_t k = 0; k < row->projection->n_selected; k++) {
            fio_span *span = &row->spans[row->projection->fields[k]];
            if (!(span->flags & FIO_SPAN_UNOPENED))
                continue;
            request->problem.field = row->projection->fields[k];
            fio_at_row(request, i);
            /* A mapping that is used once costs more to make and undo than the copy it saves. */
            TRY(open_span(request, (const char *)span->data, FIO_IO_PREAD, INT64_MAX, span));
        }
    }
    request->unopened = false;
    return FIO_OK;
}

void fio_release_descriptors(fio_request *request)
{
    for (struct fio_opened *opened = request->opened; opened; opened = opened->next)
        fio_descriptor_forget(&opened->file);
}

void fio_close_files(fio_request *request)
{
    for (; request->opened; request->opened = request->opened->next)
        fio_file_close(&request->opened->file);
}
