/*
 * Bilinear resizing with antialiasing, by the triangle filter that Pillow uses.
 *
 * Each row of the output is blended down, then across, then stored, so it never leaves the first
 * cache. The weights are integers, which makes the pixels the same on every processor.
 */
#include "image.h"

#define LEAST_SHIFT 14
#define MOST_SHIFT 22 /* Sums of weighted bytes must fit in an int32. */

/* Lengths are in units of 1 / (2 * n_out) of an input pixel, which puts every centre on a whole
 * number. */
typedef struct {
    int64_t n_in, n_out, radius;
} axis;

static axis axis_of(int32_t n_in, int32_t n_out)
{
    return (axis){n_in, n_out, 2 * (int64_t)(n_in > n_out ? n_in : n_out)};
}

static fio_filter filter_for(axis a)
{
    int64_t reach = (a.radius + a.n_out - 1) / a.n_out;
    fio_filter filter = {.count = (size_t)a.n_out, .shift = LEAST_SHIFT};
    filter.n_taps = ((size_t)(reach < a.n_in ? reach : a.n_in) + 3) & ~(size_t)3;
    /* A wider filter has smaller weights, and so room for more of their bits. */
    while (filter.shift < MOST_SHIFT && a.n_in >= a.n_out << (filter.shift - LEAST_SHIFT + 2))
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
        int64_t centre = (2 * i + 1) * a.n_in, total = 0;
        while ((2 * first + 1) * a.n_out <= centre - a.radius)
            first++;
        while (stop < a.n_in && (2 * stop + 1) * a.n_out < centre + a.radius)
            stop++;
        for (int64_t x = first; x < stop; x++)
            total += a.radius - llabs((2 * x + 1) * a.n_out - centre);
        double twice = (double)(2 << filter->shift) / (double)total;
        size_t place = (size_t)(reversed ? a.n_out - 1 - i : i);
        reaches[place] = (fio_reach){(int32_t)first, (int32_t)(stop - first)};
        for (size_t t = 0; t < (size_t)(stop - first); t++) {
            int64_t height = a.radius - llabs((2 * (first + (int64_t)t) + 1) * a.n_out - centre);
            weights[place * output_step + t / 4 * group_step + t % 4] =
                (int16_t)(((int64_t)((double)height * twice) + 1) >> 1);
        }
    }
    filter->reaches = reaches;
    filter->weights = weights;
}

/* One output on its way out. For floats, each of a row's items has its mean and deviation. */
typedef struct {
    const fio_image *image;
    const fio_image_kernels *kernels;
    uint8_t *out;
    size_t width, item_nbytes;
    size_t step, plane; /* in items: from a pixel to the next, and from a colour to the next */
    float *means, *stds;
    uint8_t *bytes;
} target;

static size_t target_nbytes(size_t width)
{
    return fio_aligned(3 * width * (2 * sizeof(float) + 1));
}

static target target_for(const fio_image *image, size_t item_nbytes, uint8_t *out, uint8_t *memory)
{
    size_t width = (size_t)image->width;
    float *floats = (float *)memory;
    target to = {.image = image,
                 .kernels = fio_active_image_kernels(),
                 .out = out,
                 .width = width,
                 .item_nbytes = item_nbytes,
                 .step = image->planar ? 1 : 3,
                 .plane = image->planar ? width * (size_t)image->height : 1,
                 .means = floats,
                 .stds = floats + 3 * width,
                 .bytes = (uint8_t *)(floats + 6 * width)};
    for (size_t c = 0; to.item_nbytes == sizeof(float) && c < 3; c++)
        for (size_t x = 0; x < width; x++) {
            size_t at = image->planar ? c * width + x : 3 * x + c;
            to.means[at] = image->mean[c];
            to.stds[at] = image->std[c];
        }
    return to;
}

static void store_bytes(const target *to, uint8_t *out, size_t plane, const uint8_t *pixels)
{
    if (to->image->planar)
        to->kernels->to_planes(out, plane, pixels, to->width);
    else
        to->kernels->to_triples(out, pixels, to->width);
}

static void store_floats(const target *to, float *out, const uint8_t *pixels)
{
    size_t n_planes = to->image->planar ? 3 : 1, count = to->width * to->step;
    store_bytes(to, to->bytes, to->width, pixels);
    for (size_t k = 0; k < n_planes; k++)
        to->kernels->normalize(out + k * to->plane, to->bytes + k * count, to->means + k * count,
                               to->stds + k * count, count);
}

#define LOOK_UP(Item) \
    for (size_t x = 0; x < to.width; x++) \
        for (size_t c = 0; c < 3; c++) \
            ((Item *)out)[x * to.step + c * to.plane] = \
                ((const Item *)levels)[256 * c + pixels[PIXEL_NBYTES * x + c]]; \
    break

FIO_INLINE void store_row(target to, size_t y, const uint8_t *restrict pixels)
{
    uint8_t *restrict out = to.out + y * to.width * to.step * to.item_nbytes;
    const uint8_t *restrict levels = to.image->levels;
    switch (to.item_nbytes) {
    case 1:
        store_bytes(&to, out, to.plane, pixels);
        break;
    case 4:
        store_floats(&to, (float *)out, pixels);
        break;
    case 2:
        LOOK_UP(uint16_t);
    default:
        LOOK_UP(uint64_t);
    }
}

/* Stores each column of the resized rows as a row of the output. */
static void store_columns(target to, const uint8_t *restrict rows, size_t stride,
                          uint8_t *restrict column)
{
    for (size_t y = 0; y < (size_t)to.image->height; y++) {
        for (size_t x = 0; x < to.width; x++)
            memcpy(column + x * PIXEL_NBYTES, rows + x * stride + y * PIXEL_NBYTES, PIXEL_NBYTES);
        store_row(to, y, column);
    }
}

fio_status fio_resize(const fio_image *image, size_t item_nbytes, const fio_pixels *pixels,
                      fio_view view, fio_scratch *scratch, uint8_t *out)
{
    fio_box box = view.stored;
    axis x = axis_of(box.right - box.left, view.transposed ? image->height : image->width);
    axis y = axis_of(box.bottom - box.top, view.transposed ? image->width : image->height);
    fio_filter across = filter_for(x), down = filter_for(y);
    size_t width = (size_t)image->width, narrow_nbytes = fio_aligned(width * PIXEL_NBYTES);
    size_t wide_nbytes = (size_t)x.n_in * PIXEL_NBYTES, spare_nbytes = across.n_taps * PIXEL_NBYTES;
    /* Rows that become columns are all kept, an odd number of cache lines apart, so that a column
     * spreads over the cache's sets. */
    size_t kept_stride =
        view.transposed ? fio_aligned(across.count * PIXEL_NBYTES) | FIO_ALIGNMENT : 0;
    uint8_t *memory = fio_reserve(
        scratch, target_nbytes(width) + nbytes_of(&across) + nbytes_of(&down) + narrow_nbytes
                     + kept_stride * down.count + wide_nbytes + spare_nbytes);
    if (!memory)
        return FIO_NO_MEMORY;
    target to = target_for(image, item_nbytes, out, memory);
    weigh(&across, x, view.reversed_x, 4, 4 * across.count, memory += target_nbytes(width));
    weigh(&down, y, view.reversed_y, down.n_taps, 4, memory += nbytes_of(&across));
    uint8_t *narrow = memory + nbytes_of(&down), *kept = narrow + narrow_nbytes;
    uint8_t *wide = kept + kept_stride * down.count;
    memset(wide + wide_nbytes, 0, spare_nbytes);

    for (size_t i = 0; i < down.count; i++) {
        fio_reach reach = down.reaches[i];
        to.kernels->blend_down(wide, fio_pixel_at(pixels, box.left, box.top + reach.first),
                               wide_nbytes, pixels->stride, (size_t)reach.count,
                               down.weights + i * down.n_taps, down.shift);
        to.kernels->blend_across(view.transposed ? kept + i * kept_stride : narrow, wide, &across,
                                 0);
        if (!view.transposed)
            store_row(to, i, narrow);
    }
    if (view.transposed)
        store_columns(to, kept, kept_stride, narrow);
    return FIO_OK;
}
