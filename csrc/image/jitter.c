/* Random changes of colour, as torchvision's ColorJitter and RandomGrayscale make them. Users count
 * on the same draws from the same seed, in every release. */
#include "image.h"

#include <math.h>

static void change(int which, double amount, uint8_t *planes, size_t count)
{
    const fio_image_kernels *kernels = fio_active_image_kernels();
    if (which == FIO_HUE) {
        uint16_t turn = (uint16_t)lrint(amount * 65536);
        if (turn)
            kernels->turn_hues(planes, count, turn);
        return;
    }
    long fine = 4 * lrint(amount * 16384), whole = (fine + 32768) / 65536;
    fio_factor factor = {(int16_t)whole, (int16_t)(fine - 65536 * whole)};
    if (fine == 65536)
        return;
    if (which == FIO_SATURATION) {
        kernels->blend_with_greys(planes, count, factor);
        return;
    }
    uint64_t sum = which == FIO_CONTRAST ? kernels->sum_greys(planes, count) : 0;
    kernels->blend_with_level(planes, count, factor, (uint8_t)((sum + count / 2) / count));
}

void fio_jitter_planes(const fio_jitter *jitter, uint64_t seed, uint8_t *planes, size_t count)
{
    static const double chances[2] = {0, 1};
    bool is_changed = fio_uniform(&seed, chances) < jitter->chance;
    bool is_grey = fio_uniform(&seed, chances) < jitter->grey_chance;
    int left[FIO_N_CHANGES] = {FIO_BRIGHTNESS, FIO_CONTRAST, FIO_SATURATION, FIO_HUE};
    for (int32_t last = FIO_N_CHANGES - 1; is_changed && last >= 0; last--) {
        int *which = &left[fio_up_to(&seed, last)];
        change(*which, fio_uniform(&seed, jitter->ranges[*which]), planes, count);
        *which = left[last];
    }
    if (is_grey)
        change(FIO_SATURATION, 0, planes, count);
}
