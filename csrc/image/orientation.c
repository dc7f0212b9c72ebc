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

fio_turn fio_turn_of(const fio_image *image, fio_geometry geometry)
{
    int32_t way = image->exif ? geometry.orientation : FIO_UPRIGHT;
    return (fio_turn){.width = way >= 5 ? geometry.height : geometry.width,
                      .height = way >= 5 ? geometry.width : geometry.height,
                      .reversed_x = way == 2 || way == 3 || way == 7 || way == 8,
                      .reversed_y = way == 3 || way == 4 || way == 6 || way == 7,
                      .transposed = way >= 5};
}

/* The pixels that a cut touches on one axis, which has `side` of them. */
typedef struct {
    int32_t start, stop, side;
    fio_trim trim;
} extent;

static extent extent_of(int64_t start, int64_t stop, int64_t whole, int32_t side)
{
    start *= side;
    stop *= side;
    int64_t last = (stop + whole - 1) / whole;
    return (extent){(int32_t)(start / whole), (int32_t)last, side,
                    (fio_trim){(int32_t)(start % whole * SUBPIXELS / whole),
                               (int32_t)((last * whole - stop) * SUBPIXELS / whole)}};
}

static extent as_stored(extent e, bool reversed)
{
    if (!reversed)
        return e;
    return (extent){e.side - e.stop, e.side - e.start, e.side, {e.trim.after, e.trim.before}};
}

fio_view fio_view_of(fio_cut cut, fio_turn turn)
{
    extent across = extent_of(cut.box.left, cut.box.right, cut.width, turn.width);
    extent down = extent_of(cut.box.top, cut.box.bottom, cut.height, turn.height);
    extent x = as_stored(turn.transposed ? down : across, turn.reversed_x);
    extent y = as_stored(turn.transposed ? across : down, turn.reversed_y);
    bool flipped = cut.box.flipped;
    return (fio_view){.upright = {across.start, down.start, across.stop, down.stop, flipped},
                      .stored = {x.start, y.start, x.stop, y.stop, 0},
                      .trim_x = x.trim,
                      .trim_y = y.trim,
                      .reversed_x = turn.reversed_x ^ (flipped && !turn.transposed),
                      .reversed_y = turn.reversed_y ^ (flipped && turn.transposed),
                      .transposed = turn.transposed};
}
