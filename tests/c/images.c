/* Resizing against plain arithmetic, boxes, and JPEG markers. No JPEG library is needed. */
#include "check.h"
#include "image/image.h"

#include <math.h>

static int32_t between(int32_t least, int32_t most)
{
    return least + (int32_t)(random_u64() % (uint64_t)(most - least + 1));
}

static double weight(int32_t pixel, int32_t n_in, int32_t place, int32_t n_out)
{
    double scale = (double)n_in / n_out;
    return fmax(0, 1 - fabs(pixel + 0.5 - (place + 0.5) * scale) / fmax(scale, 1));
}

static double exact_value(const fio_pixels *pixels, fio_view view, const fio_image *image,
                          int32_t column, int32_t row, int color)
{
    double sum = 0, total = 0;
    fio_box box = view.stored;
    int32_t x = view.transposed ? row : column, y = view.transposed ? column : row;
    int32_t n_across = view.transposed ? image->height : image->width;
    int32_t n_down = view.transposed ? image->width : image->height;
    x = view.reversed_x ? n_across - 1 - x : x;
    y = view.reversed_y ? n_down - 1 - y : y;
    for (int32_t v = box.top; v < box.bottom; v++) {
        double down = weight(v - box.top, box.bottom - box.top, y, n_down);
        for (int32_t u = box.left; down > 0 && u < box.right; u++) {
            double share = down * weight(u - box.left, box.right - box.left, x, n_across);
            sum += share * fio_pixel_at(pixels, u, v)[color];
            total += share;
        }
    }
    return sum / total;
}

/* Each buffer has its exact size, so that the sanitizer sees any overrun. */
static void test_resizing(void)
{
    int32_t width = between(1, between(1, 150)), height = between(1, 24);
    fio_image image = {.width = between(1, 75), .height = between(1, 6), .planar = between(0, 1)};
    fio_view view = {.stored = {between(0, width / 3), between(0, height / 3), width, height, 0},
                     .reversed_x = between(0, 1),
                     .reversed_y = between(0, 1),
                     .transposed = between(0, 1)};
    size_t nbytes = (size_t)width * height * PIXEL_NBYTES, plane = image.width * image.height;
    uint8_t *data = malloc(nbytes), *out = malloc(3 * plane), *plain = malloc(3 * plane);
    random_bytes(data, nbytes);
    if (!between(0, 9)) /* where a sum of rounded weights would overflow a byte */
        memset(data, 255, nbytes);
    fio_pixels pixels = {data, (size_t)width * PIXEL_NBYTES, 0, 0};
    fio_scratch scratch = {0};
    CHECK(fio_resize(&image, 1, &pixels, view, &scratch, out) == FIO_OK);
    for (size_t at = 0; at < plane; at++)
        for (int color = 0; color < 3; color++) {
            double exact =
                exact_value(&pixels, view, &image, at % image.width, at / image.width, color);
            CHECK(fabs(out[image.planar ? color * plane + at : 3 * at + color] - exact) < 1.1);
        }

    float *floats = malloc(3 * plane * sizeof *floats);
    memcpy(image.mean, (float[]){0.4f, 0.5f, 0.6f}, sizeof image.mean);
    memcpy(image.std, (float[]){0.3f, 0.2f, 0.1f}, sizeof image.std);
    CHECK(fio_resize(&image, sizeof *floats, &pixels, view, &scratch, (uint8_t *)floats) == FIO_OK);
    for (size_t at = 0; at < 3 * plane; at++) {
        size_t color = image.planar ? at / plane : at % 3;
        CHECK(floats[at] == (out[at] / 255.f - image.mean[color]) / image.std[color]);
    }
    free(floats);

    fio_vectors active = fio_active.vectors;
    fio_active.vectors = FIO_PORTABLE;
    CHECK(fio_resize(&image, 1, &pixels, view, &scratch, plain) == FIO_OK);
    fio_active.vectors = active;
    CHECK(memcmp(out, plain, 3 * plane) == 0);
    fio_buffer_release(scratch.data);
    free(data);
    free(out);
    free(plain);
}

static void test_boxes(void)
{
    fio_image image = {224, 224, FIO_CROP_RANDOM, 0.875, {0.08, 1}, {0.75, 4. / 3}, .flip = true};
    uint32_t crc = 0;
    for (uint64_t seed = 0; seed < 20000; seed++) {
        int32_t width = 1 + (int32_t)(seed * 7919 % 900), height = 1 + (int32_t)(seed % 701);
        image.crop = seed % 8 ? FIO_CROP_RANDOM : FIO_CROP_CENTER;
        fio_box box = fio_choose_box(&image, width, height, seed);
        CHECK(0 <= box.left && box.left < box.right && box.right <= width);
        CHECK(0 <= box.top && box.top < box.bottom && box.bottom <= height);
        crc = fio_crc32c(crc, &box, sizeof box);
    }
    CHECK(crc == 0x9EE01665u); /* on every processor, and in every release */
}

static void test_markers(void)
{
    static const uint8_t sound[] = "\xff\xd8"
                                   "\xff\xfe\0\4\xff\xd9" /* a comment, with a false end */
                                   "\xff\xc0\0\x0b\x08\0\x10\0\x18\1\1\x11\0"
                                   "\xff\xda\0\x08\1\1\0\0\x3f\0"
                                   "data\xff\0\xff\xd0more\xff\xff\xd9";
    size_t nbytes = sizeof sound - 1;
    fio_jpeg jpeg;
    CHECK(fio_parse_jpeg(sound, nbytes, &jpeg) && jpeg.is_plain && jpeg.has_end);
    CHECK(jpeg.width == 24 && jpeg.height == 16 && jpeg.n_scans == 1 && !jpeg.is_progressive);
    for (int round = 0; round < 5000; round++) {
        size_t kept = (size_t)between(1, (int32_t)nbytes);
        uint8_t *copy = memcpy(malloc(kept), sound, kept);
        fio_parse_jpeg(copy, kept, &jpeg);
        CHECK(jpeg.has_end == (kept == nbytes));
        copy[random_u64() % kept] = (uint8_t)random_u64();
        fio_parse_jpeg(copy, kept, &jpeg);
        CHECK(!jpeg.is_plain || (jpeg.has_end && jpeg.width > 0 && jpeg.height > 0));
        free(copy);
    }
}

/* Any cut or changed byte gives an orientation or none, and nothing is read past the end. */
static void test_orientation(int32_t (*read)(const uint8_t *, size_t), const char *sound,
                             size_t nbytes)
{
    CHECK(read((const uint8_t *)sound, nbytes) == 6);
    for (int round = 0; round < 5000; round++) {
        size_t kept = (size_t)between(1, (int32_t)nbytes);
        uint8_t *copy = memcpy(malloc(kept), sound, kept);
        CHECK(read(copy, kept) == (kept == nbytes ? 6 : 0));
        copy[random_u64() % kept] = (uint8_t)random_u64();
        CHECK(read(copy, kept) >= 0 && read(copy, kept) <= 8);
        free(copy);
    }
}

void test_images(void)
{
    for (int round = 0; round < 300; round++)
        test_resizing();
    test_boxes();
    test_markers();
    static const char exif[] = "MM\0*\0\0\0\x08\0\2"
                               "\1\x0f\0\2\0\0\0\1\0\0\0\0" /* the camera's make */
                               "\1\x12\0\3\0\0\0\1\0\6\0\0";
    static const char xmp[] = "<x tiff:Orientation=\"6";
    test_orientation(fio_exif_orientation, exif, sizeof exif - 1);
    test_orientation(fio_xmp_orientation, xmp, sizeof xmp - 1);
}
