/* What the files of csrc/image share. Pixels are four bytes: red, green, blue and one unused. */
#ifndef FIO_IMAGE_H
#define FIO_IMAGE_H

#include "internal.h"

#include "fastio_image.h"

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

/* ---- kernels_*.c */

/* The pixels that one output of a resize is made of. */
typedef struct {
    int32_t first, count;
} fio_reach;

/* One axis of a resize. An output is the sum of its weighted pixels, rounded and shifted right. */
typedef struct {
    const fio_reach *reaches; /* one per output */
    const int16_t *weights;   /* n_taps per output: not negative, and 0 past its reach */
    size_t count, n_taps;     /* n_taps is a multiple of 4 */
    int shift;
} fio_filter;

/* A pixel is four bytes. Every set gives the same bytes. */
typedef struct {
    /* `weights` has an even count, with a 0 at its end if n_rows is odd. */
    void (*blend_down)(uint8_t *out, const uint8_t *rows, size_t nbytes, size_t stride,
                       size_t n_rows, const int16_t *weights, int shift);
    /* Makes the outputs from `from` on. The weights are the first four of every output, then the
     * next four, and so on. It may read n_taps pixels past the row. */
    void (*blend_across)(uint8_t *out, const uint8_t *row, const fio_filter *filter, size_t from);
    void (*to_planes)(uint8_t *out, size_t plane_nbytes, const uint8_t *pixels, size_t count);
    void (*to_triples)(uint8_t *out, const uint8_t *pixels, size_t count);
    /* (byte / 255 - mean) / std, each step rounded as torchvision's is. */
    void (*normalize)(float *out, const uint8_t *bytes, const float *means, const float *stds,
                      size_t count);
} fio_image_kernels;

extern const fio_image_kernels fio_image_portable, fio_image_avx2, fio_image_neon;

FIO_INLINE const fio_image_kernels *fio_active_image_kernels(void)
{
#if defined(__x86_64__)
    if (fio_active.vectors == FIO_AVX2)
        return &fio_image_avx2;
#elif defined(__aarch64__)
    if (fio_active.vectors == FIO_NEON)
        return &fio_image_neon;
#endif
    return &fio_image_portable;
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

fio_view fio_choose_view(const fio_image *image, fio_geometry geometry, uint64_t seed);

/* ---- libjpeg.c */

/* Decodes at least the box into `scratch`. False if the library has any complaint. */
bool fio_decode_jpeg(const fio_libjpeg *library, const uint8_t *data, size_t nbytes,
                     const fio_jpeg *jpeg, fio_box box, fio_scratch *scratch, fio_pixels *pixels);

/* ---- resize.c */

/* Writes one row of an image output: the view, resized, turned and converted. */
fio_status fio_resize(const fio_image *image, size_t item_nbytes, const fio_pixels *pixels,
                      fio_view view, fio_scratch *scratch, uint8_t *out);

#endif
