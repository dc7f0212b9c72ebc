/*
 * A batch of rows that are all in one file's columns, and only have to be copied.
 *
 * Such rows are alike but for their places. So the first is located, matched and planned for all,
 * and the others are found by arithmetic as they are copied. A batch that needs anything more, or
 * that would fail, is left to the usual stages.
 */
#include "cursor.h"

static bool are_in_one_mapping(const fio_request *request)
{
    const fio_row *rows = request->rows;
    const fio_segment *segment = rows->segment;
    if (!segment || segment->locator != FIO_COLUMNS || !segment->file->map)
        return false;
    for (size_t i = 1; i < request->n_rows; i++)
        if (rows[i].shard != rows->shard)
            return false;
    return true;
}

static bool plan_first_row(fio_request *request)
{
    size_t n_rows = request->n_rows;
    request->n_rows = 1;
    bool is_planned = fio_locate_in_columns(request, 0, 1) == FIO_OK && !request->compressed
                   && fio_match_recipe(request) == FIO_OK && fio_plan(request) == FIO_OK
                   && fio_can_stack(request);
    request->n_rows = n_rows;
    return is_planned;
}

static bool size_for_all_rows(fio_request *request)
{
    int64_t n_rows = (int64_t)request->n_rows;
    request->total_nbytes = 0;
    for (size_t k = 0; k < request->n_results; k++) {
        uint64_t *nbytes = &request->results[k].arrays[FIO_VALUES].nbytes;
        if (!fio_product(*nbytes, &n_rows, 1, nbytes)
            || (request->total_nbytes += fio_aligned(*nbytes)) > request->limit_nbytes)
            return false;
    }
    return true;
}

bool fio_plan_take(fio_request *request)
{
    if (request->slices || request->decodes || request->cold || !are_in_one_mapping(request))
        return false;
    if (plan_first_row(request) && size_for_all_rows(request))
        return true;
    request->variants = NULL;
    request->results = NULL;
    request->total_nbytes = 0;
    return false;
}

static fio_status take_output(fio_request *request, size_t k)
{
    const fio_row *rows = request->rows;
    const fio_file *file = rows->segment->file;
    const fio_column column = rows->segment->columns[rows->bindings[k].field];
    uint8_t *out = request->results[k].arrays[FIO_VALUES].data;
    uint64_t nbytes = fio_input_span(rows, k)->nbytes, offset;
    size_t n_rows = request->n_rows;
    for (size_t i = 0, count; i < n_rows; i += count, out += count * nbytes) {
        /* Neighbours in a block are copied as one. */
        uint64_t number = rows[i].number, block = fio_block_of(&column, number);
        uint64_t most =
            min_u64(n_rows - i, column.block_rows - (number - block * column.block_rows));
        for (count = 1; count < most && rows[i + count].number == number + count;)
            count++;
        if (i + count + AHEAD_COPIED_ROWS < n_rows
            && fio_place_in_column(&column, rows[i + count + AHEAD_COPIED_ROWS].number, nbytes,
                                   &offset)
            && fio_within(file, offset, nbytes))
            fio_prefetch_row(file->map + offset, nbytes);
        fio_at_row(request, i);
        if (!fio_place_in_column(&column, number, nbytes, &offset) || offset > file->size)
            return FIO_OUT_OF_BOUNDS;
        if (count * nbytes > file->size - offset) {
            fio_at_row(request, i + (file->size - offset) / nbytes);
            return FIO_OUT_OF_BOUNDS;
        }
        fio_copy(out, file->map + offset, count * nbytes);
    }
    return fio_file_intact(file);
}

fio_status fio_take(fio_request *request)
{
    fio_at_row(request, 0);
    TRY(fio_check_if_due(request->rows->segment->file, fio_coarse_now_ns()));
    for (size_t k = 0; k < request->recipe->n_outputs; k++) {
        request->problem.output = k;
        request->problem.field = request->rows->bindings[k].field;
        TRY(take_output(request, k));
    }
    return FIO_OK;
}
