/* What the files of csrc/image share. Pixels are four bytes: red, green, blue and one unused. */
#ifndef FIO_IMAGE_H
#define FIO_IMAGE_H

#include "internal.h"

#define PIXEL_NBYTES 4

/* Decoded pixels, whose first is at (left, top) of their image. */
typedef struct {
    const uint8_t *data;
    size_t stride; /* from one row to the next, in bytes */
    int32_t left, top;
} fio_pixels;

FIO_INLINE const uint8_t *fio_pixel_at(const fio_pixels *pixels, int32_t x, int32_t y)
{
    return pixels->data + (size_t)(y - pixels->top) * pixels->stride
         + (size_t)(x - pixels->left) * PIXEL_NBYTES;
}

/* Memory that is used for one image after another. */
typedef struct {
    uint8_t *data;
    size_t nbytes;
} fio_scratch;

/* NULL if out of memory. What it held is lost. */
FIO_INLINE uint8_t *fio_reserve(fio_scratch *scratch, size_t nbytes)
{
    if (!scratch->data || nbytes > scratch->nbytes) {
        fio_buffer_release(scratch->data);
        scratch->data = fio_buffer_acquire(scratch->nbytes = nbytes);
    }
    return scratch->data;
}

/* ---- crop.c. Users count on the same box from the same seed, in every release. */

fio_box fio_choose_box(const fio_image *image, int32_t width, int32_t height, uint64_t seed);

/* ---- orientation.c */

/* These take the body of a JPEG's segment, after its name, and give 0 if it has no orientation. */
int32_t fio_exif_orientation(const uint8_t *tiff, size_t nbytes);
int32_t fio_xmp_orientation(const uint8_t *text, size_t nbytes);

/* What one output takes of an image. */
typedef struct {
    fio_box upright;             /* as it is told to the user */
    fio_box stored;              /* the same pixels, where they lie; it is never `flipped` */
    bool reversed_x, reversed_y; /* whether the output runs against that stored axis */
    bool transposed;             /* whether the output's rows are stored columns */
} fio_view;

fio_view fio_choose_view(const fio_image *image, fio_stance stance, uint64_t seed);

/* ---- libjpeg.c */

/* Decodes at least the box into `scratch`. False if the library has any complaint. */
bool fio_decode_jpeg(const fio_libjpeg *library, const uint8_t *data, size_t nbytes,
                     const fio_jpeg *jpeg, fio_box box, fio_scratch *scratch, fio_pixels *pixels);

/* ---- resize.c */

/* Writes one row of an image output: the view, resized, turned and converted. */
fio_status fio_resize(const fio_output *output, const fio_pixels *pixels, fio_view view,
                      fio_scratch *scratch, uint8_t *out);

#endif
