/* The decoders of images and of their masks, for outputs of the mode FIO_DECODE. */
#ifndef FASTIO_IMAGE_H
#define FASTIO_IMAGE_H

#include "fastio.h"

#pragma GCC visibility push(default)

#define FIO_UPRIGHT 1

/* An image's sides as it is stored, and EXIF's number for how it is to be turned, from 1 to 8. */
typedef struct {
    int32_t width, height, orientation;
} fio_geometry;

/* What a JPEG's markers say. */
typedef struct {
    int32_t width, height; /* 0 if it has no frame header */
    int32_t orientation;   /* from EXIF, else from XMP, else FIO_UPRIGHT */
    uint64_t n_scans;
    uint64_t decoded_nbytes; /* that decoding all of it takes */
    bool is_progressive;
    bool has_end;      /* whether they lead to the end marker */
    bool is_too_short; /* to hold as many pixels as it claims */
    bool is_plain;     /* whether it is whole, and of a kind that the core decodes */
} fio_jpeg;

/* Takes ordinary memory. False if it does not start as a JPEG. */
bool fio_parse_jpeg(const uint8_t *data, size_t nbytes, fio_jpeg *jpeg);

#define FIO_N_LIBJPEG_FUNCTIONS 9
extern const char *const fio_libjpeg_names[FIO_N_LIBJPEG_FUNCTIONS];

/* A libjpeg-turbo that the caller has loaded, and never unloads. */
typedef struct {
    void *functions[FIO_N_LIBJPEG_FUNCTIONS]; /* the addresses of fio_libjpeg_names */
    /* private */
    int version;
    size_t struct_nbytes;
} fio_libjpeg;

/* Call it once `functions` is set. False if the library's binary interface is not a known one. */
bool fio_libjpeg_init(fio_libjpeg *library);

typedef struct {
    int32_t left, top, right, bottom, flipped;
} fio_box;

/* Decodes a box of a plain JPEG that is in ordinary memory, as pixels of red, green, blue and an
 * unused byte. False if it is no such JPEG, the box is not within it, or the library complains. */
bool fio_libjpeg_decode(const fio_libjpeg *library, const uint8_t *data, size_t nbytes, fio_box box,
                        uint8_t *out);

typedef enum {
    FIO_CROP_NONE,   /* the whole image */
    FIO_CROP_CENTER, /* the largest central box of the output's shape, times image.fraction */
    FIO_CROP_RANDOM, /* a box that is drawn by image.scale and image.ratio */
    FIO_CROP_PAD,    /* the whole image in its own shape, centred on black */
} fio_crop;

/* An image past any of these is declined. */
typedef struct {
    uint64_t pixels, nbytes, scans;
} fio_image_limits;

enum { FIO_BRIGHTNESS, FIO_CONTRAST, FIO_SATURATION, FIO_HUE, FIO_N_CHANGES };

/* Changes of colour, which are drawn for each image and made in a random order. */
typedef struct {
    double ranges[FIO_N_CHANGES][2]; /* of factors from 0 to 255, or of turns from -0.5 to 0.5 */
    double chance, grey_chance;      /* of those changes, and then of losing all colour */
} fio_jitter;

/* `planes` has `count` reds, then as many greens, and then blues. */
void fio_jitter_planes(const fio_jitter *jitter, uint64_t seed, uint8_t *planes, size_t count);

/* What an output shows: a box of its upright image, in that image's pixels, which is resized,
 * mirrored if `flipped` is 1, and put in the box `inner`. It is all zeros for a blank row. */
typedef struct {
    double left, top, right, bottom, flipped;
    double inner[4];
} fio_frame;

/* The options of an output of the decoders below. One of rank 3 gets pixels, and its FIO_CROPS are
 * fio_boxes. One of rank 1 gets only its fio_frame. */
typedef struct fio_image {
    int32_t width, height; /* at least 1 */
    fio_crop crop;
    double fraction;            /* of each side */
    double scale[2], ratio[2];  /* the ranges of the box's share of the area, and width to height */
    bool flip;                  /* mirror half of the rows */
    bool exif;                  /* crop and flip the image as it is once turned upright */
    bool planar;                /* a plane for each colour, rather than each pixel's together */
    uint64_t stream;            /* sets this output's random choices apart from the others' */
    float mean[3], std[3];      /* items of 4 bytes are the floats (value / 255 - mean) / std */
    const uint8_t *levels;      /* for items of 2 or 8 bytes: the 256 of each colour */
    const fio_libjpeg *library; /* NULL to decline every image */
    fio_image_limits limits;
    /* NULL, or the options of the output whose crop and flip it takes. That one has no `like`, has
     * the only such stream, and comes earlier in the recipe. If its job is bad, this row is blank.
     */
    const struct fio_image *like;
    const fio_jitter *jitters; /* the first steps of its augmentation */
    size_t n_jitters;
    /* Whether the caller has further steps. The row then starts with the inner box's pixels, of
     * three bytes each, and its job is declined until the caller has called fio_store_image. */
    bool is_staged;
    void *owner;
} fio_image;

/* The note of an image's job. It is all zeros until the job's rows are drawn or staged. */
typedef struct {
    fio_geometry geometry;
} fio_image_note;

/* They decline all but plain JPEGs, so the caller alone decides that an image is bad. The second is
 * for outputs that are like one of another field, whose jobs must not be a leader's too. */
extern const fio_decoder fio_image_decoder, fio_follower_decoder;

/* Whether an image of this geometry has the shape of each that the job's outputs are like, give or
 * take a pixel's rounding. If not, `sides` gets its upright width and height, and the other's. */
bool fio_fits_leaders(const fio_job *job, fio_geometry geometry, int32_t sides[4]);

/* Fills in a declined job's rows from its whole image, which fits, and each of whose sides is at
 * least 1. A pixel is red, green, blue and an unused byte. */
fio_status fio_draw_image(const fio_job *job, const uint8_t *pixels, fio_geometry geometry);

/* These three are for a job that has been drawn. */
fio_frame fio_frame_of(const fio_job *job, size_t output);
uint64_t fio_step_seed(const fio_job *job, size_t output, size_t step);
/* `triples` are as they were staged, and lie outside the row. */
fio_status fio_store_image(const fio_job *job, size_t output, const uint8_t *triples);

#define FIO_N_ISAL_FUNCTIONS 4
extern const char *const fio_isal_names[FIO_N_ISAL_FUNCTIONS];

/* An ISA-L that the caller has loaded, and never unloads. */
typedef struct {
    void *functions[FIO_N_ISAL_FUNCTIONS]; /* the addresses of fio_isal_names */
} fio_isal;

/* Whether `data` is one sound zlib stream of exactly `out_nbytes`. */
bool fio_isal_inflate(const fio_isal *library, const uint8_t *data, size_t nbytes, uint8_t *out,
                      size_t out_nbytes);

/* The options of an output of fio_mask_decoder. Its rank is 2, and its items are integers. */
typedef struct {
    fio_image image;         /* only the sides, `exif`, `limits` and `like` count */
    uint64_t fill, most;     /* the item of a letterbox and of a blank row, and the largest one */
    const fio_isal *library; /* NULL to decline every mask */
} fio_mask;

/* It declines all but sound PNGs of one channel that are neither interlaced nor turned. */
extern const fio_decoder fio_mask_decoder;

/* Fills in one output's row of a declined job from its whole mask, which fits, and whose items are
 * of that output's type. */
fio_status fio_draw_mask(const fio_job *job, size_t output, const uint8_t *items,
                         fio_geometry geometry);

#pragma GCC visibility pop

#endif
