/*
 * The decoder of images. A JPEG's markers are walked, each output's box is drawn from the row's
 * seed, libjpeg-turbo decodes what those boxes cover, and each is resized into its row.
 */
#include "image.h"

enum { ENCODED, DECODED, RESIZING }; /* what each scratch is for */

static const fio_output *output_of(const fio_job *job, size_t k)
{
    return &job->request->recipe->outputs[k];
}

static fio_view view_for(const fio_job *job, size_t k, fio_geometry geometry)
{
    const uint64_t *seeds = job->request->seeds;
    return fio_choose_view(output_of(job, k)->decoding->options, geometry,
                           seeds ? seeds[job->row] : 0);
}

static fio_status draw(const fio_job *job, const fio_pixels *pixels, fio_geometry geometry,
                       fio_scratch *scratch)
{
    for (size_t k = job->output; k < job->request->recipe->n_outputs; k = fio_job_next(job, k)) {
        const fio_output *output = output_of(job, k);
        fio_view view = view_for(job, k, geometry);
        TRY(fio_resize(output->decoding->options, output->item_nbytes, pixels, view, scratch,
                       fio_job_row(job, k, FIO_VALUES)));
        if (output->wanted[FIO_CROPS])
            *(fio_box *)fio_job_row(job, k, FIO_CROPS) = view.upright;
    }
    return FIO_OK;
}

fio_status fio_draw_image(const fio_job *job, const uint8_t *data, fio_geometry geometry)
{
    fio_scratch scratch = {0};
    fio_pixels pixels = {data, (size_t)geometry.width * PIXEL_NBYTES, 0, 0};
    fio_status status = draw(job, &pixels, geometry, &scratch);
    fio_buffer_release(scratch.data);
    return status;
}

/* The smallest box of the stored image that holds those of all the views. */
static fio_box needed_box(const fio_job *job, fio_geometry geometry)
{
    fio_box all = {geometry.width, geometry.height, 0, 0, 0};
    for (size_t k = job->output; k < job->request->recipe->n_outputs; k = fio_job_next(job, k)) {
        fio_box box = view_for(job, k, geometry).stored;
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
    const fio_image *image = output_of(job, job->output)->decoding->options;
    uint64_t nbytes = fio_job_nbytes(job);
    if (!image->library || nbytes > image->limits.nbytes)
        return FIO_DECLINED;
    const uint8_t *data;
    TRY(fio_job_read(job, job->output, 0, nbytes, &scratch[ENCODED], &data));
    fio_jpeg jpeg;
    if (!fio_parse_jpeg(data, nbytes, &jpeg) || !jpeg.is_plain || !is_within(&jpeg, &image->limits))
        return FIO_DECLINED;
    fio_geometry geometry = {jpeg.width, jpeg.height, jpeg.orientation};
    fio_pixels pixels;
    if (!fio_decode_jpeg(image->library, data, nbytes, &jpeg, needed_box(job, geometry),
                         &scratch[DECODED], &pixels))
        return FIO_DECLINED;
    return draw(job, &pixels, geometry, &scratch[RESIZING]);
}

const fio_decoder fio_image_decoder = {.decode = decode};
