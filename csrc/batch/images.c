/*
 * Fills a request's image outputs, after the others.
 *
 * One image at a time is copied and checked inside the guard, and decoded outside it. Outputs that
 * have the same source share that work. Whatever is unusual is left to the caller, who alone
 * decides that an image is bad.
 */
#include "cursor.h"
#include "image/image.h"

typedef struct {
    fio_request *request;
    fio_scratch encoded, decoded, resizing;
    fio_span span; /* the image that is being read */
} work;

static bool is_view_of(const fio_output *output, const fio_output *first)
{
    return output->mode == FIO_IMAGE && output->selected == first->selected;
}

static fio_view view_for(const fio_request *request, size_t row, const fio_output *output,
                         fio_stance stance)
{
    return fio_choose_view(output->image, stance, request->seeds ? request->seeds[row] : 0);
}

/* With no pixels, the rows are zeros. */
static fio_status draw(fio_request *request, fio_undecoded at, const fio_pixels *pixels,
                       fio_stance stance, fio_scratch *scratch)
{
    const fio_output *outputs = request->recipe->outputs;
    for (size_t k = at.output; k < request->recipe->n_outputs; k++) {
        if (!is_view_of(&outputs[k], &outputs[at.output]))
            continue;
        const fio_array *arrays = request->results[k].arrays;
        size_t nbytes = arrays[FIO_VALUES].nbytes / request->n_rows;
        uint8_t *out = arrays[FIO_VALUES].data + at.row * nbytes;
        fio_view view = pixels ? view_for(request, at.row, &outputs[k], stance) : (fio_view){0};
        if (pixels)
            TRY(fio_resize(&outputs[k], pixels, view, scratch, out));
        else
            memset(out, 0, nbytes);
        if (outputs[k].wanted[FIO_BOXES])
            ((fio_box *)arrays[FIO_BOXES].data)[at.row] = view.upright;
        if (outputs[k].wanted[FIO_DECODED])
            arrays[FIO_DECODED].data[at.row] = pixels != NULL;
    }
    return FIO_OK;
}

fio_status fio_request_draw(fio_request *request, const uint8_t *data, fio_stance stance)
{
    fio_scratch scratch = {0};
    fio_pixels pixels = {data, (size_t)stance.width * PIXEL_NBYTES, 0, 0};
    fio_status status = draw(request, *request->undecoded, data ? &pixels : NULL, stance, &scratch);
    fio_buffer_release(scratch.data);
    request->undecoded += status == FIO_OK;
    request->n_undecoded -= status == FIO_OK;
    return status;
}

/* The smallest box of the stored image that holds those of all the views. */
static fio_box needed_box(const fio_request *request, fio_undecoded at, fio_stance stance)
{
    const fio_output *outputs = request->recipe->outputs;
    fio_box all = {stance.width, stance.height, 0, 0, 0};
    for (size_t k = at.output; k < request->recipe->n_outputs; k++) {
        if (!is_view_of(&outputs[k], &outputs[at.output]))
            continue;
        fio_box box = view_for(request, at.row, &outputs[k], stance).stored;
        all.left = box.left < all.left ? box.left : all.left;
        all.top = box.top < all.top ? box.top : all.top;
        all.right = box.right > all.right ? box.right : all.right;
        all.bottom = box.bottom > all.bottom ? box.bottom : all.bottom;
    }
    return all;
}

static fio_status load(void *argument)
{
    work *w = argument;
    return fio_move_span(w->request, &w->span, w->encoded.data);
}

static bool is_within(const fio_jpeg *jpeg, const fio_image_limits *limits)
{
    return (uint64_t)jpeg->width * (uint64_t)jpeg->height <= limits->pixels
        && jpeg->decoded_nbytes <= limits->nbytes && jpeg->n_scans <= limits->scans;
}

static fio_status decode(work *w, fio_undecoded at)
{
    fio_request *request = w->request;
    const fio_libjpeg *library = request->recipe->outputs[at.output].image->library;
    w->span = *fio_input_span(&request->rows[at.row], at.output);
    if (!library || w->span.nbytes > request->image_limits.nbytes)
        return FIO_NEEDS_PIXELS;
    if (w->span.file || w->span.flags & FIO_SPAN_CHECK) {
        if (!fio_reserve(&w->encoded, w->span.nbytes))
            return FIO_NO_MEMORY;
        TRY(fio_guarded(load, w));
    }
    fio_jpeg jpeg;
    fio_pixels pixels;
    if (!fio_survey_jpeg(w->span.data, w->span.nbytes, &jpeg) || !jpeg.is_plain
        || !is_within(&jpeg, &request->image_limits))
        return FIO_NEEDS_PIXELS;
    fio_stance stance = {jpeg.width, jpeg.height, jpeg.orientation};
    if (!fio_decode_jpeg(library, w->span.data, w->span.nbytes, &jpeg,
                         needed_box(request, at, stance), &w->decoded, &pixels))
        return FIO_NEEDS_PIXELS;
    return draw(request, at, &pixels, stance, &w->resizing);
}

static fio_status decode_output(work *w, size_t output)
{
    fio_request *request = w->request;
    size_t capacity = request->n_rows * request->recipe->n_outputs;
    request->problem.output = output;
    for (size_t row = 0; row < request->n_rows; row++) {
        fio_undecoded at = {row, output};
        request->problem.field = request->rows[row].bindings[output].field;
        fio_at_row(request, row);
        fio_status status = decode(w, at);
        if (status != FIO_NEEDS_PIXELS) {
            TRY(status);
            continue;
        }
        if (!request->undecoded
            && !(request->undecoded = fio_allocate(request, capacity * sizeof at)))
            return FIO_NO_MEMORY;
        request->undecoded[request->n_undecoded++] = at;
    }
    return FIO_OK;
}

fio_status fio_decode_images(fio_request *request)
{
    const fio_output *outputs = request->recipe->outputs;
    work w = {.request = request};
    fio_status status = FIO_OK;
    request->n_undecoded = 0;
    for (size_t k = 0; status == FIO_OK && k < request->recipe->n_outputs; k++) {
        size_t first = 0;
        while (first < k && !is_view_of(&outputs[first], &outputs[k]))
            first++;
        if (first == k && outputs[k].mode == FIO_IMAGE)
            status = decode_output(&w, k);
    }
    int error = errno;
    fio_buffer_release(w.encoded.data);
    fio_buffer_release(w.decoded.data);
    fio_buffer_release(w.resizing.data);
    errno = error;
    return status;
}
