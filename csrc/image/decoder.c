/*
 * The decoder of images. A JPEG's markers are walked, each output's box is drawn from the row's
 * seed, libjpeg-turbo decodes what those boxes cover, and each is resized into its row. With
 * jitters, it is resized into planes first, which they change.
 */
#include "image.h"

enum { ENCODED, DECODED, RESIZING }; /* what each scratch is for */
enum { PLANES = ENCODED };           /* Nothing reads the JPEG once it is decoded. */

static fio_geometry *noted(const fio_job *job) { return &((fio_image_note *)job->note)->geometry; }

static fio_view view_for(const fio_job *job, size_t k, fio_cut cut, fio_geometry geometry)
{
    return fio_view_of(cut, fio_turn_of(fio_image_of(job, k), geometry));
}

static fio_canvas canvas_for(const fio_job *job, size_t k, fio_cut cut)
{
    return (fio_canvas){fio_image_of(job, k), fio_output_of(job, k)->item_nbytes,
                        fio_job_row(job, k, FIO_VALUES), cut.inner};
}

/* A canvas of bytes that the inner box of another fills. `image` gets its options. */
static fio_canvas bare(fio_box inner, bool planar, uint8_t *memory, fio_image *image)
{
    *image = (fio_image){
        .width = inner.right - inner.left, .height = inner.bottom - inner.top, .planar = planar};
    return (fio_canvas){image, 1, memory, {0, 0, image->width, image->height, 0}};
}

fio_frame fio_frame_of(const fio_job *job, size_t output)
{
    fio_cut cut = fio_cut_of(job, output, *noted(job));
    if (!cut.width)
        return (fio_frame){0};
    fio_turn own = fio_turn_of(fio_image_of(job, output), *noted(job));
    double across = (double)own.width / cut.width, down = (double)own.height / cut.height;
    return (fio_frame){
        cut.box.left * across,  cut.box.top * down,
        cut.box.right * across, cut.box.bottom * down,
        cut.box.flipped,        {cut.inner.left, cut.inner.top, cut.inner.right, cut.inner.bottom}};
}

uint64_t fio_step_seed(const fio_job *job, size_t output, size_t step)
{
    uint64_t state = ~(fio_seed_of(job) ^ fio_image_of(job, output)->stream); /* not the crop's */
    state = fio_next_random(&state) + step;
    return fio_next_random(&state);
}

static fio_status draw_jittered(const fio_job *job, size_t k, const fio_canvas *canvas,
                                const fio_pixels *pixels, fio_view view, fio_scratch *scratch)
{
    fio_image options;
    fio_canvas planes = bare(canvas->inner, true, NULL, &options);
    size_t count = (size_t)options.width * (size_t)options.height;
    if (!(planes.row = fio_reserve(&scratch[PLANES], 3 * count)))
        return FIO_NO_MEMORY;
    TRY(fio_resize(&planes, pixels, view, &scratch[RESIZING]));
    const fio_image *image = fio_image_of(job, k);
    for (size_t step = 0; step < image->n_jitters; step++)
        fio_jitter_planes(&image->jitters[step], fio_step_seed(job, k, step), planes.row, count);
    uint8_t *memory = fio_reserve(&scratch[RESIZING], fio_target_nbytes(canvas));
    if (!memory)
        return FIO_NO_MEMORY;
    fio_target to = fio_target_for(canvas, memory);
    for (size_t y = 0; y < to.height; y++) {
        to.kernels->from_planes(to.pixels, planes.row + y * to.width, count, to.width);
        fio_store_line(&to, y, to.pixels);
    }
    return FIO_OK;
}

static fio_status draw_output(const fio_job *job, size_t k, const fio_pixels *pixels,
                              fio_scratch *scratch)
{
    fio_cut cut = fio_cut_of(job, k, *noted(job));
    fio_canvas canvas = canvas_for(job, k, cut);
    fio_view view = cut.width ? view_for(job, k, cut, *noted(job)) : (fio_view){0};
    const fio_image *image = canvas.image;
    if (fio_output_of(job, k)->wanted[FIO_CROPS])
        *(fio_box *)fio_job_row(job, k, FIO_CROPS) = view.upright;
    if (!cut.width) {
        memset(canvas.row, 0, 3 * canvas.item_nbytes * image->width * image->height);
        return FIO_OK;
    }
    fio_image staged;
    if (image->is_staged)
        canvas = bare(cut.inner, false, canvas.row, &staged);
    return image->n_jitters ? draw_jittered(job, k, &canvas, pixels, view, scratch)
                            : fio_resize(&canvas, pixels, view, &scratch[RESIZING]);
}

/* FIO_DECLINED if some row is only staged. */
static fio_status draw(const fio_job *job, const fio_pixels *pixels, fio_geometry geometry,
                       fio_scratch *scratch)
{
    bool is_staged = false;
    *noted(job) = geometry;
    FOR_OUTPUTS(k, job) {
        if (fio_output_of(job, k)->rank == 1)
            *(fio_frame *)fio_job_row(job, k, FIO_VALUES) = fio_frame_of(job, k);
        else
            TRY(draw_output(job, k, pixels, scratch));
        is_staged |= fio_image_of(job, k)->is_staged;
    }
    return is_staged ? FIO_DECLINED : FIO_OK;
}

fio_status fio_draw_image(const fio_job *job, const uint8_t *data, fio_geometry geometry)
{
    fio_scratch scratch[FIO_N_SCRATCH] = {0};
    fio_pixels pixels = {data, (size_t)geometry.width * PIXEL_NBYTES, 0, 0};
    fio_status status = draw(job, &pixels, geometry, scratch);
    for (int k = 0; k < FIO_N_SCRATCH; k++)
        fio_buffer_release(scratch[k].data);
    return status == FIO_DECLINED ? FIO_OK : status;
}

fio_status fio_store_image(const fio_job *job, size_t output, const uint8_t *triples)
{
    fio_canvas canvas = canvas_for(job, output, fio_cut_of(job, output, *noted(job)));
    uint8_t *memory = fio_buffer_acquire(fio_target_nbytes(&canvas));
    if (!memory)
        return FIO_NO_MEMORY;
    const fio_target to = fio_target_for(&canvas, memory);
    memset(to.pixels, 0, to.width * PIXEL_NBYTES);
    for (size_t y = 0; y < to.height; y++) {
        for (size_t x = 0; x < to.width; x++, triples += 3)
            memcpy(to.pixels + x * PIXEL_NBYTES, triples, 3);
        fio_store_line(&to, y, to.pixels);
    }
    fio_buffer_release(memory);
    return FIO_OK;
}

/* The smallest box of the stored image that holds those of all the views. */
static fio_box needed_box(const fio_job *job, fio_geometry geometry)
{
    fio_box all = {geometry.width, geometry.height, 0, 0, 0};
    FOR_OUTPUTS(k, job) {
        fio_box box = view_for(job, k, fio_cut_of(job, k, geometry), geometry).stored;
        all.left = box.left < all.left ? box.left : all.left;
        all.top = box.top < all.top ? box.top : all.top;
        all.right = box.right > all.right ? box.right : all.right;
        all.bottom = box.bottom > all.bottom ? box.bottom : all.bottom;
    }
    return all;
}

static bool is_within(const fio_jpeg *jpeg, const fio_image_limits *limits)
{
    return (uint64_t)jpeg->width * (uint64_t)jpeg->height <= limits->pixels
        && jpeg->decoded_nbytes <= limits->nbytes && jpeg->n_scans <= limits->scans;
}

static fio_status decode(fio_job *job, fio_scratch scratch[FIO_N_SCRATCH])
{
    const fio_image *image = fio_image_of(job, job->output);
    uint64_t nbytes = fio_job_nbytes(job);
    if (!image->library || nbytes > image->limits.nbytes)
        return FIO_DECLINED;
    const uint8_t *data;
    TRY(fio_job_read(job, job->output, 0, nbytes, &scratch[ENCODED], &data));
    fio_jpeg jpeg;
    if (!fio_parse_jpeg(data, nbytes, &jpeg) || !jpeg.is_plain || !is_within(&jpeg, &image->limits))
        return FIO_DECLINED;
    fio_geometry geometry = {jpeg.width, jpeg.height, jpeg.orientation};
    TRY(fio_await_leaders(job, geometry));
    fio_pixels pixels;
    if (!fio_decode_jpeg(image->library, data, nbytes, &jpeg, needed_box(job, geometry),
                         &scratch[DECODED], &pixels))
        return FIO_DECLINED;
    return draw(job, &pixels, geometry, scratch);
}

const fio_decoder fio_image_decoder = {.decode = decode, .note_nbytes = sizeof(fio_image_note)};
const fio_decoder fio_follower_decoder = {.decode = decode, .note_nbytes = sizeof(fio_image_note)};
