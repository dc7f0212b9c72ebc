/* The decoder of images, for outputs of the mode FIO_DECODE. */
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
} fio_crop;

/* An image past any of these is declined. */
typedef struct {
    uint64_t pixels, nbytes, scans;
} fio_image_limits;

/* The options of an output of fio_image_decoder. Its rank is 3, and its FIO_CROPS are fio_boxes. */
typedef struct {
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
} fio_image;

/* It declines all but plain JPEGs, so the caller alone decides that an image is bad. */
extern const fio_decoder fio_image_decoder;

/* Fills in a declined job's rows from its whole image, each of whose sides is at least 1. A pixel
 * is red, green, blue and an unused byte. */
fio_status fio_draw_image(const fio_job *job, const uint8_t *pixels, fio_geometry geometry);

#pragma GCC visibility pop

#endif
