/* Spans as they are stored: copied out, or only checked. */
#include "cursor.h"

#define FOR_SPANS(span, row) \
    for (fio_span *span = (row)->spans; span < (row)->spans + (row)->layout->n_fields; span++)

fio_status fio_fetch(fio_request *request)
{
    fio_row *rows = request->rows;
    fio_hints hints = fio_hints_for(request);
    for (size_t i = 0; request->cold && i < request->n_rows; i++)
        FOR_SPANS(span, &rows[i])
            if (fio_destination(span))
                fio_hint_span(&hints, span);
    fio_hints_flush(&hints);

    for (size_t i = 0; i < request->n_rows; i++) {
        if (i + AHEAD_ROWS < request->n_rows)
            FOR_SPANS(span, &rows[i + AHEAD_ROWS])
                if (fio_destination(span))
                    fio_prefetch_span(span);
        FOR_SPANS(span, &rows[i])
            if (fio_destination(span)) {
                request->problem.field = (uint32_t)(span - rows[i].spans);
                fio_at_row(request, i);
                TRY(fio_move_span(request, span, span->destination));
            }
    }
    return FIO_OK;
}

fio_status fio_check(fio_request *request)
{
    for (size_t i = 0; i < request->n_rows; i++)
        FOR_SPANS(span, &request->rows[i]) {
            request->problem.field = (uint32_t)(span - request->rows[i].spans);
            fio_at_row(request, i);
            fio_cursor cursor = cursor_open(request, span);
            TRY(cursor_close(&cursor));
        }
    return FIO_OK;
}
