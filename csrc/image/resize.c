/*
 * Bilinear resizing with antialiasing, by the triangle filter that Pillow uses.
 *
 * Each row of the output is blended down, then across, then stored, so it never leaves the first
 * cache. The weights are integers, which makes the pixels the same on every processor.
 */
#include "image.h"

#define LEAST_SHIFT 14
#define MOST_SHIFT 22             /* Sums of weighted bytes must fit in an int32. */
#define LONGEST_TRIMMED (1 << 20) /* Past it, sums of finer lengths would overflow. */

/* Lengths are in units that put every centre on a whole number. An input pixel is twice `half`
 * long, and an output twice `half_out`. The outputs begin at `start`. */
typedef struct {
    int64_t n_in, n_out, half, half_out, start, radius;
} axis;

static axis axis_of(int32_t n_in, fio_trim trim, size_t n_out)
{
    axis a = {.n_in = n_in, .n_out = (int64_t)n_out, .half = (int64_t)n_out, .half_out = n_in};
    if ((trim.before || trim.after) && n_in <= LONGEST_TRIMMED) {
        a.half *= SUBPIXELS;
        a.half_out = a.n_in * SUBPIXELS - trim.before - trim.after;
        a.start = 2 * a.n_out * trim.before;
    }
    a.radius = 2 * (a.half_out > a.half ? a.half_out : a.half);
    return a;
}

static fio_filter filter_for(axis a)
{
    int64_t reach = (a.radius + a.half - 1) / a.half;
    fio_filter filter = {.count = (size_t)a.n_out, .shift = LEAST_SHIFT};
    filter.n_taps = ((size_t)(reach < a.n_in ? reach : a.n_in) + 3) & ~(size_t)3;
    /* A wider filter has smaller weights, and so room for more of their bits. */
    while (filter.shift < MOST_SHIFT && a.half_out >= a.half << (filter.shift - LEAST_SHIFT + 2))
        filter.shift++;
    return filter;
}

static size_t nbytes_of(const fio_filter *filter)
{
    return fio_aligned(filter->count * sizeof(fio_reach))
         + fio_aligned(filter->count * filter->n_taps * sizeof(int16_t));
}

/* Tap t of output i goes to i * output_step + t / 4 * group_step + t % 4. */
static void weigh(fio_filter *filter, axis a, bool reversed, size_t output_step, size_t group_step,
                  uint8_t *memory)
{
    fio_reach *reaches = (fio_reach *)memory;
    int16_t *weights = (int16_t *)(memory + fio_aligned(filter->count * sizeof *reaches));
    memset(weights, 0, filter->count * filter->n_taps * sizeof *weights);
    int64_t first = 0, stop = 0;
    for (int64_t i = 0; i < a.n_out; i++) {
        int64_t centre = a.start + (2 * i + 1) * a.half_out, total = 0;
        while ((2 * first + 1) * a.half <= centre - a.radius)
            first++;
        while (stop < a.n_in && (2 * stop + 1) * a.half < centre + a.radius)
            stop++;
        for (int64_t x = first; x < stop; x++)
            total += a.radius - llabs((2 * x + 1) * a.half - centre);
        double twice = (double)(2 << filter->shift) / (double)total;
        size_t place = (size_t)(reversed ? a.n_out - 1 - i : i);
        reaches[place] = (fio_reach){(int32_t)first, (int32_t)(stop - first)};
        for (size_t t = 0; t < (size_t)(stop - first); t++) {
            int64_t height = a.radius - llabs((2 * (first + (int64_t)t) + 1) * a.half - centre);
            weights[place * output_step + t / 4 * group_step + t % 4] =
                (int16_t)(((int64_t)((double)height * twice) + 1) >> 1);
        }
    }
    filter->reaches = reaches;
    filter->weights = weights;
}

/* Stores each column of the resized rows as a line of the output. */
static void store_columns(fio_target to, const uint8_t *restrict rows, size_t stride)
{
    uint8_t *restrict column = to.pixels;
    for (size_t y = 0; y < to.height; y++) {
        for (size_t x = 0; x < to.width; x++)
            memcpy(column + x * PIXEL_NBYTES, rows + x * stride + y * PIXEL_NBYTES, PIXEL_NBYTES);
        fio_store_line(&to, y, column);
    }
}

fio_status fio_resize(const fio_canvas *canvas, const fio_pixels *pixels, fio_view view,
                      fio_scratch *scratch)
{
    fio_box box = view.stored, inner = canvas->inner;
    size_t width = (size_t)(inner.right - inner.left), height = (size_t)(inner.bottom - inner.top);
    axis x = axis_of(box.right - box.left, view.trim_x, view.transposed ? height : width);
    axis y = axis_of(box.bottom - box.top, view.trim_y, view.transposed ? width : height);
    fio_filter across = filter_for(x), down = filter_for(y);
    size_t wide_nbytes = (size_t)x.n_in * PIXEL_NBYTES, spare_nbytes = across.n_taps * PIXEL_NBYTES;
    /* Rows that become columns are all kept, an odd number of cache lines apart, so that a column
     * spreads over the cache's sets. */
    size_t kept_stride =
        view.transposed ? fio_aligned(across.count * PIXEL_NBYTES) | FIO_ALIGNMENT : 0;
    uint8_t *memory =
        fio_reserve(scratch, fio_target_nbytes(canvas) + nbytes_of(&across) + nbytes_of(&down)
                                 + kept_stride * down.count + wide_nbytes + spare_nbytes);
    if (!memory)
        return FIO_NO_MEMORY;
    const fio_target to = fio_target_for(canvas, memory);
    weigh(&across, x, view.reversed_x, 4, 4 * across.count, memory += fio_target_nbytes(canvas));
    weigh(&down, y, view.reversed_y, down.n_taps, 4, memory += nbytes_of(&across));
    uint8_t *kept = memory + nbytes_of(&down), *wide = kept + kept_stride * down.count;
    memset(wide + wide_nbytes, 0, spare_nbytes);

    for (size_t i = 0; i < down.count; i++) {
        fio_reach reach = down.reaches[i];
        to.kernels->blend_down(wide, fio_pixel_at(pixels, box.left, box.top + reach.first),
                               wide_nbytes, pixels->stride, (size_t)reach.count,
                               down.weights + i * down.n_taps, down.shift);
        to.kernels->blend_across(view.transposed ? kept + i * kept_stride : to.pixels, wide,
                                 &across, 0);
        if (!view.transposed)
            fio_store_line(&to, i, to.pixels);
    }
    if (view.transposed)
        store_columns(to, kept, kept_stride);
    return FIO_OK;
}
