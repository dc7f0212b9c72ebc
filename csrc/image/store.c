/* Lines of pixels on their way into a row of the batch, in its layout and type. */
#include "image.h"

size_t fio_target_nbytes(const fio_canvas *canvas)
{
    size_t width = (size_t)canvas->image->width;
    return fio_aligned(width * PIXEL_NBYTES) + fio_aligned(3 * width * (2 * sizeof(float) + 1));
}

static fio_target aimed(const fio_canvas *canvas, fio_box box, uint8_t *memory)
{
    const fio_image *image = canvas->image;
    size_t width = (size_t)(box.right - box.left), step = image->planar ? 1 : 3;
    size_t line = (size_t)image->width * step;
    float *floats = (float *)(memory + fio_aligned((size_t)image->width * PIXEL_NBYTES));
    fio_target to = {.image = image,
                     .kernels = fio_active_image_kernels(),
                     .out = canvas->row + (box.top * line + box.left * step) * canvas->item_nbytes,
                     .width = width,
                     .height = (size_t)(box.bottom - box.top),
                     .item_nbytes = canvas->item_nbytes,
                     .step = step,
                     .line = line,
                     .plane = image->planar ? line * (size_t)image->height : 1,
                     .means = floats,
                     .stds = floats + 3 * width,
                     .bytes = (uint8_t *)(floats + 6 * width),
                     .pixels = memory};
    for (size_t c = 0; to.item_nbytes == sizeof(float) && c < 3; c++)
        for (size_t x = 0; x < width; x++) {
            size_t at = image->planar ? c * width + x : 3 * x + c;
            to.means[at] = image->mean[c];
            to.stds[at] = image->std[c];
        }
    return to;
}

static void make_black(const fio_canvas *canvas, fio_box box, uint8_t *memory)
{
    if (box.left == box.right || box.top == box.bottom)
        return;
    fio_target to = aimed(canvas, box, memory);
    memset(to.pixels, 0, to.width * PIXEL_NBYTES);
    for (size_t y = 0; y < to.height; y++)
        fio_store_line(&to, y, to.pixels);
}

fio_target fio_target_for(const fio_canvas *canvas, uint8_t *memory)
{
    fio_box inner = canvas->inner;
    int32_t width = canvas->image->width, height = canvas->image->height;
    make_black(canvas, (fio_box){0, 0, width, inner.top, 0}, memory);
    make_black(canvas, (fio_box){0, inner.top, inner.left, inner.bottom, 0}, memory);
    make_black(canvas, (fio_box){inner.right, inner.top, width, inner.bottom, 0}, memory);
    make_black(canvas, (fio_box){0, inner.bottom, width, height, 0}, memory);
    return aimed(canvas, inner, memory);
}

static void store_bytes(const fio_target *to, uint8_t *out, size_t plane, const uint8_t *pixels)
{
    if (to->image->planar)
        to->kernels->to_planes(out, plane, pixels, to->width);
    else
        to->kernels->to_triples(out, pixels, to->width);
}

static void store_floats(const fio_target *to, float *out, const uint8_t *pixels)
{
    size_t n_planes = to->image->planar ? 3 : 1, count = to->width * to->step;
    store_bytes(to, to->bytes, to->width, pixels);
    for (size_t k = 0; k < n_planes; k++)
        to->kernels->normalize(out + k * to->plane, to->bytes + k * count, to->means + k * count,
                               to->stds + k * count, count);
}

#define LOOK_UP(Item) \
    for (size_t x = 0; x < width; x++) \
        for (size_t c = 0; c < 3; c++) \
            ((Item *)out)[x * step + c * plane] = \
                ((const Item *)levels)[256 * c + pixels[PIXEL_NBYTES * x + c]]; \
    break

void fio_store_line(const fio_target *to, size_t y, const uint8_t *restrict pixels)
{
    size_t width = to->width, step = to->step, plane = to->plane;
    uint8_t *restrict out = to->out + y * to->line * to->item_nbytes;
    const uint8_t *restrict levels = to->image->levels;
    switch (to->item_nbytes) {
    case 1:
        store_bytes(to, out, plane, pixels);
        break;
    case 4:
        store_floats(to, (float *)out, pixels);
        break;
    case 2:
        LOOK_UP(uint16_t);
    default:
        LOOK_UP(uint64_t);
    }
}
