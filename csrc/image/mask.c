/* The decoder of masks. Each output takes the value whose centre is nearest to its own. */
#include "image.h"

enum { ENCODED, DECODED, SAMPLING }; /* what each scratch is for */

/* A whole mask. It holds either items of the output's type, or the packed rows of a PNG. */
typedef struct {
    const uint8_t *data;
    size_t stride;
    int png_bits; /* 0 for items */
    fio_geometry geometry;
} values;

/* The pixel, of `side`, under the centre of output i of n. On a border it is the later one. */
static int64_t nearest(int32_t start, int32_t stop, int32_t whole, int32_t side, int64_t i,
                       int64_t n)
{
    uint64_t centre = (uint64_t)(2 * n * start + (2 * i + 1) * (stop - start)), scaled;
    if (UNLIKELY(__builtin_mul_overflow(centre, (uint64_t)side, &scaled)))
        return (int64_t)((unsigned __int128)centre * (uint64_t)side / (uint64_t)(2 * n * whole));
    return (int64_t)(scaled / (uint64_t)(2 * n * whole));
}

FIO_INLINE uint64_t packed_value(const uint8_t *row, size_t x, int bits)
{
    if (bits >= 8)
        return bits == 8 ? row[x] : (uint64_t)row[2 * x] << 8 | row[2 * x + 1];
    return row[x * bits / 8] >> (8 - bits - x * bits % 8) & ((1u << bits) - 1);
}

/* A PNG is never turned, so its places are columns. Those of items are offsets in bytes. */
FIO_INLINE void sample_items(uint8_t *restrict out, const uint8_t *restrict row,
                             const size_t *places, size_t count, int bits, size_t item_nbytes)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t value = bits ? packed_value(row, places[i], bits) : 0;
        memcpy(out + i * item_nbytes, bits ? (const uint8_t *)&value : row + places[i],
               item_nbytes);
    }
}

FIO_INLINE void sample_line(uint8_t *out, const uint8_t *row, const size_t *places, size_t count,
                            int bits, size_t item_nbytes)
{
    if (item_nbytes == 1)
        sample_items(out, row, places, count, bits, 1);
    else if (item_nbytes == 2)
        sample_items(out, row, places, count, bits, 2);
    else if (item_nbytes == 4)
        sample_items(out, row, places, count, bits, 4);
    else
        sample_items(out, row, places, count, bits, 8);
}

static fio_status draw(const fio_job *job, size_t k, const values *from, fio_scratch *scratch)
{
    const fio_mask *mask = fio_output_of(job, k)->decoding->options;
    size_t item_nbytes = fio_output_of(job, k)->item_nbytes;
    size_t line_nbytes = (size_t)mask->image.width * item_nbytes;
    fio_cut cut = fio_cut_of(job, k, from->geometry);
    fio_turn turn = fio_turn_of(&mask->image, from->geometry);
    int64_t width = cut.inner.right - cut.inner.left, height = cut.inner.bottom - cut.inner.top;
    uint8_t *out = fio_job_row(job, k, FIO_VALUES);
    if (width < mask->image.width || height < mask->image.height)
        fio_active.fill(out, (const uint8_t *)&mask->fill, item_nbytes,
                        (size_t)mask->image.width * (size_t)mask->image.height);
    size_t *places = (size_t *)fio_reserve(scratch, (size_t)mask->image.width * sizeof *places);
    if (!places)
        return FIO_NO_MEMORY;

    size_t along = from->png_bits ? 1 : item_nbytes;
    size_t x_step = turn.transposed ? from->stride : along;
    size_t y_step = turn.transposed ? along : from->stride;
    bool x_reversed = turn.transposed ? turn.reversed_y : turn.reversed_x;
    bool y_reversed = turn.transposed ? turn.reversed_x : turn.reversed_y;
    for (int64_t i = 0; i < width; i++) {
        int64_t x = nearest(cut.box.left, cut.box.right, cut.width, turn.width, i, width);
        x = x_reversed ? turn.width - 1 - x : x;
        places[cut.box.flipped ? width - 1 - i : i] = (size_t)x * x_step;
    }
    out += cut.inner.top * line_nbytes + cut.inner.left * item_nbytes;
    const uint8_t *before = NULL;
    for (int64_t i = 0; i < height; i++, out += line_nbytes) {
        int64_t y = nearest(cut.box.top, cut.box.bottom, cut.height, turn.height, i, height);
        const uint8_t *row = from->data + (size_t)(y_reversed ? turn.height - 1 - y : y) * y_step;
        if (row == before)
            memcpy(out, out - line_nbytes, (size_t)width * item_nbytes);
        else if (from->png_bits == 8) /* the usual mask, which gets loops of its own */
            sample_line(out, row, places, (size_t)width, 8, item_nbytes);
        else
            sample_line(out, row, places, (size_t)width, from->png_bits, item_nbytes);
        before = row;
    }
    return FIO_OK;
}

fio_status fio_draw_mask(const fio_job *job, size_t output, const uint8_t *items,
                         fio_geometry geometry)
{
    fio_scratch scratch = {0};
    size_t stride = (size_t)geometry.width * fio_output_of(job, output)->item_nbytes;
    fio_status status = draw(job, output, &(values){items, stride, 0, geometry}, &scratch);
    fio_buffer_release(scratch.data);
    return status;
}

static uint64_t largest_in(const fio_png *png)
{
    uint64_t largest = 0;
    for (int32_t y = 0; y < png->height; y++)
        for (size_t x = 0; x < (size_t)png->width; x++) {
            uint64_t value = packed_value(png->rows + y * png->stride + 1, x, png->bits);
            largest = value > largest ? value : largest;
        }
    return largest;
}

static fio_status decode(fio_job *job, fio_scratch scratch[FIO_N_SCRATCH])
{
    const fio_mask *first = fio_output_of(job, job->output)->decoding->options;
    uint64_t nbytes = fio_job_nbytes(job), most = UINT64_MAX;
    if (!first->library || nbytes > first->image.limits.nbytes)
        return FIO_DECLINED;
    const uint8_t *data;
    TRY(fio_job_read(job, job->output, 0, nbytes, &scratch[ENCODED], &data));
    fio_png png;
    if (!fio_inflate_png(first, data, nbytes, &scratch[DECODED], &png))
        return FIO_DECLINED;
    values from = {png.rows + 1, png.stride, png.bits, {png.width, png.height, FIO_UPRIGHT}};
    TRY(fio_await_leaders(job, from.geometry));
    int32_t bottom = 0;
    FOR_OUTPUTS(k, job) {
        const fio_mask *mask = fio_output_of(job, k)->decoding->options;
        fio_turn turn = fio_turn_of(&mask->image, from.geometry);
        fio_box box = fio_view_of(fio_cut_of(job, k, from.geometry), turn).stored;
        bottom = box.bottom > bottom ? box.bottom : bottom;
        most = min_u64(most, mask->most);
    }
    /* A value that does not fit must raise wherever the crop falls. */
    bool may_not_fit = most < (1u << png.bits) - 1;
    fio_unfilter_png(&png, may_not_fit ? png.height : bottom);
    if (may_not_fit && largest_in(&png) > most)
        return FIO_DECLINED;
    FOR_OUTPUTS(k, job)
        TRY(draw(job, k, &from, &scratch[SAMPLING]));
    return FIO_OK;
}

const fio_decoder fio_mask_decoder = {.decode = decode};
