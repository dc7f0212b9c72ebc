/* Which part of an image is taken, whether it is mirrored, and where in the output it goes. */
#include "image.h"

#include <math.h>

#define N_TRIES 10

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
        double area = (double)width * height * fio_uniform(state, image->scale);
        double ratio = exp(fio_uniform(state, log_ratio));
        double across = rint(sqrt(area * ratio)), down = rint(sqrt(area / ratio));
        if (across >= 1 && across <= width && down >= 1 && down <= height) {
            int32_t left = fio_up_to(state, width - (int32_t)across);
            int32_t top = fio_up_to(state, height - (int32_t)down);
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

/* side * part / whole, rounded to the nearest. */
static int32_t share_of(int32_t side, int32_t part, int32_t whole)
{
    return (int32_t)((2 * (int64_t)side * part + whole) / (2 * (int64_t)whole));
}

static fio_box letterbox(const fio_image *image, int32_t width, int32_t height)
{
    int32_t across = image->width, down = image->height;
    if ((int64_t)width * down >= (int64_t)height * across)
        down = share_of(across, height, width);
    else
        across = share_of(down, width, height);
    return central(image->width, image->height, across, down);
}

/* The same shares of another output, and at least a pixel. */
static fio_box scaled(fio_box box, const fio_image *from, const fio_image *to)
{
    int32_t left = (int32_t)min_u64(share_of(to->width, box.left, from->width), to->width - 1);
    int32_t top = (int32_t)min_u64(share_of(to->height, box.top, from->height), to->height - 1);
    int32_t right = share_of(to->width, box.right, from->width);
    int32_t bottom = share_of(to->height, box.bottom, from->height);
    return (fio_box){left, top, right > left ? right : left + 1, bottom > top ? bottom : top + 1,
                     0};
}

fio_cut fio_choose_cut(const fio_image *image, int32_t width, int32_t height, uint64_t seed)
{
    const fio_image *leader = image->like ? image->like : image;
    fio_cut cut = {fio_choose_box(leader, width, height, seed), width, height,
                   (fio_box){0, 0, image->width, image->height, 0}};
    if (leader->crop == FIO_CROP_PAD)
        cut.inner = scaled(letterbox(leader, width, height), leader, image);
    return cut;
}
