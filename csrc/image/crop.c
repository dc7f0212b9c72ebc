/* Which part of an image is taken, and whether it is mirrored. */
#include "image.h"

#include <math.h>

#define N_TRIES 10

static double uniform(uint64_t *state, const double range[2])
{
    return range[0] + (range[1] - range[0]) * ((double)(fio_next_random(state) >> 11) * 0x1p-53);
}

static int32_t up_to(uint64_t *state, int32_t most)
{
    return (int32_t)((fio_next_random(state) >> 32) * ((uint64_t)most + 1) >> 32);
}

static fio_box central(int32_t width, int32_t height, double box_width, double box_height)
{
    int32_t across = (int32_t)fmax(1, fmin(width, rint(box_width)));
    int32_t down = (int32_t)fmax(1, fmin(height, rint(box_height)));
    int32_t left = (width - across) / 2, top = (height - down) / 2;
    return (fio_box){left, top, left + across, top + down, 0};
}

/* The distribution of torchvision's RandomResizedCrop, with its central box as the last resort. */
static fio_box drawn(const fio_image *image, int32_t width, int32_t height, uint64_t *state)
{
    const double log_ratio[2] = {log(image->ratio[0]), log(image->ratio[1])};
    for (int k = 0; k < N_TRIES; k++) {
        double area = (double)width * height * uniform(state, image->scale);
        double ratio = exp(uniform(state, log_ratio));
        double across = rint(sqrt(area * ratio)), down = rint(sqrt(area / ratio));
        if (across >= 1 && across <= width && down >= 1 && down <= height) {
            int32_t left = up_to(state, width - (int32_t)across);
            int32_t top = up_to(state, height - (int32_t)down);
            return (fio_box){left, top, left + (int32_t)across, top + (int32_t)down, 0};
        }
    }
    return central(width, height, height * image->ratio[1], width / image->ratio[0]);
}

fio_box fio_choose_box(const fio_image *image, int32_t width, int32_t height, uint64_t seed)
{
    uint64_t state = seed ^ image->stream;
    /* The flip is always drawn, so that turning it on leaves the boxes as they were. */
    bool flipped = fio_next_random(&state) >> 63;
    fio_box box = {0, 0, width, height, 0};
    if (image->crop == FIO_CROP_RANDOM)
        box = drawn(image, width, height, &state);
    if (image->crop == FIO_CROP_CENTER)
        box = central(width, height,
                      fmin(width, (double)height * image->width / image->height) * image->fraction,
                      fmin(height, (double)width * image->height / image->width) * image->fraction);
    box.flipped = image->flip && flipped;
    return box;
}
