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

/* whole + part / 65536, from 0 to 100 */
typedef struct {
    int16_t whole, part;
} fio_factor;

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
    /* The rest take planes of red, green and blue, each of `count` bytes. A factor of 1
     * changes nothing, and one of 0 leaves only the level or the greys that it blends with. */
    void (*blend_with_level)(uint8_t *planes, size_t count, fio_factor factor, uint8_t level);
    void (*blend_with_greys)(uint8_t *planes, size_t count, fio_factor factor);
    uint64_t (*sum_greys)(const uint8_t *planes, size_t count);
    void (*turn_hues)(uint8_t *planes, size_t count, uint16_t turn); /* in 65,536ths */
    void (*from_planes)(uint8_t *pixels, const uint8_t *planes, size_t plane_nbytes, size_t count);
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

FIO_INLINE double fio_uniform(uint64_t *state, const double range[2])
{
    return range[0] + (range[1] - range[0]) * ((double)(fio_next_random(state) >> 11) * 0x1p-53);
}

/* From 0 to `most`, both included. */
FIO_INLINE int32_t fio_up_to(uint64_t *state, int32_t most)
{
    return (int32_t)((fio_next_random(state) >> 32) * ((uint64_t)most + 1) >> 32);
}

/* What an output takes of an upright image of any size, and where in its row that goes. */
typedef struct {
    fio_box box;           /* of an image of the size below */
    int32_t width, height; /* 0 for a blank row */
    fio_box inner;
} fio_cut;

/* For the output with these options. The sides are those of its leader's image, or else its own. */
fio_cut fio_choose_cut(const fio_image *image, int32_t width, int32_t height, uint64_t seed);

/* ---- orientation.c */

/* These take the body of a JPEG's segment, after its name, and give 0 if it has no orientation. */
int32_t fio_exif_orientation(const uint8_t *tiff, size_t nbytes);
int32_t fio_xmp_orientation(const uint8_t *text, size_t nbytes);

/* How the upright image lies in the stored one. */
typedef struct {
    int32_t width, height;       /* upright */
    bool reversed_x, reversed_y; /* whether it runs against that stored axis */
    bool transposed;             /* whether its rows are stored columns */
} fio_turn;

fio_turn fio_turn_of(const fio_image *image, fio_geometry geometry);

#define SUBPIXELS 256

/* How much of a box's first and last pixel on one axis lies outside the cut, in SUBPIXELS. */
typedef struct {
    int32_t before, after;
} fio_trim;

/* A cut, in the pixels of one image. */
typedef struct {
    fio_box upright;             /* the pixels that it touches, as they are told to the user */
    fio_box stored;              /* the same pixels, where they lie; it is never `flipped` */
    fio_trim trim_x, trim_y;     /* on the stored axes */
    bool reversed_x, reversed_y; /* whether the output runs against that stored axis */
    bool transposed;             /* whether the output's rows are stored columns */
} fio_view;

fio_view fio_view_of(fio_cut cut, fio_turn turn);

/* ---- leaders.c */

FIO_INLINE const fio_output *fio_output_of(const fio_job *job, size_t k)
{
    return &job->request->recipe->outputs[k];
}

FIO_INLINE const fio_image *fio_image_of(const fio_job *job, size_t k)
{
    return fio_output_of(job, k)->decoding->options;
}

FIO_INLINE uint64_t fio_seed_of(const fio_job *job)
{
    return job->request->seeds ? job->request->seeds[job->row] : 0;
}

#define FOR_OUTPUTS(k, job) \
    for (size_t k = (job)->output; k < (job)->request->recipe->n_outputs; k = fio_job_next(job, k))

/* FIO_OK once the images that the job's outputs are like have been drawn, and have its shape. */
fio_status fio_await_leaders(const fio_job *job, fio_geometry geometry);

/* `geometry` is that of the job's own image. */
fio_cut fio_cut_of(const fio_job *job, size_t output, fio_geometry geometry);

/* ---- libjpeg.c */

/* Decodes at least the box into `scratch`. False if the library has any complaint. */
bool fio_decode_jpeg(const fio_libjpeg *library, const uint8_t *data, size_t nbytes,
                     const fio_jpeg *jpeg, fio_box box, fio_scratch *scratch, fio_pixels *pixels);

/* ---- isal.c */

uint32_t fio_isal_crc32(const fio_isal *library, const uint8_t *data, size_t nbytes);

/* ---- png.c */

/* A PNG of one channel. Each row is a byte that names its filter, and then its packed values. */
typedef struct {
    int32_t width, height, bits;
    uint8_t *rows;
    size_t stride;
} fio_png;

/* Inflates all of it into the scratch. False unless it is of the kind that the core decodes. */
bool fio_inflate_png(const fio_mask *mask, const uint8_t *data, size_t nbytes, fio_scratch *scratch,
                     fio_png *png);

/* Undoes the filters of its first rows. */
void fio_unfilter_png(const fio_png *png, int32_t n_rows);

/* ---- store.c */

/* Where pixels go: the box `inner` of a row that is laid out as `image` says. */
typedef struct {
    const fio_image *image;
    size_t item_nbytes;
    uint8_t *row;
    fio_box inner;
} fio_canvas;

/* A canvas on its way out. For floats, each of a line's items has its mean and deviation. */
typedef struct {
    const fio_image *image;
    const fio_image_kernels *kernels;
    uint8_t *out; /* the inner box's first item */
    size_t width, height, item_nbytes;
    size_t step, line, plane; /* in items: to the next pixel, the next line and the next colour */
    float *means, *stds;
    uint8_t *bytes;
    uint8_t *pixels; /* room for a line, which is the caller's to use */
} fio_target;

size_t fio_target_nbytes(const fio_canvas *canvas);
/* It also makes the rest of the row black. `memory` has fio_target_nbytes. */
fio_target fio_target_for(const fio_canvas *canvas, uint8_t *memory);
void fio_store_line(const fio_target *to, size_t y, const uint8_t *pixels);

/* ---- resize.c */

/* Writes one row of an image output: the view, resized, turned and converted. */
fio_status fio_resize(const fio_canvas *canvas, const fio_pixels *pixels, fio_view view,
                      fio_scratch *scratch);

#endif
