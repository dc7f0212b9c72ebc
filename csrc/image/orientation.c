/*
 * Which way up an image is stored: EXIF's orientation, from 1 to 8.
 *
 * No image is turned whole. A box is chosen in the upright image and found in the stored one, and
 * the resizing turns what it makes of that.
 */
#include "image.h"

#define ORIENTATION_TAG 0x0112
#define ENTRY_NBYTES 12
enum { TIFF_SHORT = 3, TIFF_LONG = 4 };

static uint32_t number_at(const uint8_t *at, int nbytes, bool is_big_endian)
{
    uint32_t number = 0;
    for (int k = 0; k < nbytes; k++)
        number = number << 8 | at[is_big_endian ? k : nbytes - 1 - k];
    return number;
}

static int32_t known(uint32_t orientation)
{
    return orientation >= 1 && orientation <= 8 ? (int32_t)orientation : FIO_UPRIGHT;
}

int32_t fio_exif_orientation(const uint8_t *tiff, size_t nbytes)
{
    if (nbytes < 8 || (memcmp(tiff, "MM\0*", 4) && memcmp(tiff, "II*\0", 4)))
        return 0;
    bool big = tiff[0] == 'M';
    /* Only the first directory is the image's own. The second is its thumbnail's. */
    uint64_t at = number_at(tiff + 4, 4, big);
    if (at + 2 > nbytes)
        return 0;
    uint32_t n_entries = number_at(tiff + at, 2, big);
    for (at += 2; n_entries-- && at + ENTRY_NBYTES <= nbytes; at += ENTRY_NBYTES) {
        const uint8_t *entry = tiff + at;
        if (number_at(entry, 2, big) != ORIENTATION_TAG)
            continue;
        uint32_t type = number_at(entry + 2, 2, big), count = number_at(entry + 4, 4, big);
        if (type == TIFF_SHORT && (count == 1 || count == 2))
            return known(number_at(entry + 8, 2, big));
        if (type == TIFF_LONG && count == 1)
            return known(number_at(entry + 8, 4, big));
    }
    return 0;
}

int32_t fio_xmp_orientation(const uint8_t *text, size_t nbytes)
{
    static const char name[] = "tiff:Orientation";
    const uint8_t *at = memmem(text, nbytes, name, sizeof name - 1), *end = text + nbytes;
    if (!at || end - (at += sizeof name - 1) < 3)
        return 0;
    if (at[0] == '>') /* an element, and not an attribute */
        return known((uint32_t)at[1] - '0');
    return at[0] == '=' && at[1] == '"' ? known((uint32_t)at[2] - '0') : 0;
}

fio_view fio_choose_view(const fio_image *image, fio_geometry geometry, uint64_t seed)
{
    int32_t way = image->exif ? geometry.orientation : FIO_UPRIGHT;
    int32_t width = geometry.width, height = geometry.height;
    fio_view view = {.transposed = way >= 5,
                     .reversed_x = way == 2 || way == 3 || way == 7 || way == 8,
                     .reversed_y = way == 3 || way == 4 || way == 6 || way == 7};
    fio_box box = view.upright = view.transposed ? fio_choose_box(image, height, width, seed)
                                                 : fio_choose_box(image, width, height, seed);
    if (view.transposed)
        box = (fio_box){box.top, box.left, box.bottom, box.right, 0};
    view.stored = (fio_box){view.reversed_x ? width - box.right : box.left,
                            view.reversed_y ? height - box.bottom : box.top,
                            view.reversed_x ? width - box.left : box.right,
                            view.reversed_y ? height - box.top : box.bottom, 0};
    if (view.transposed)
        view.reversed_y ^= view.upright.flipped;
    else
        view.reversed_x ^= view.upright.flipped;
    return view;
}
