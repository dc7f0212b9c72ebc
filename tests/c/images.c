/* Resizing and colour against plain arithmetic, boxes, and JPEG markers. No library is needed. */
#include "check.h"
#include "image/image.h"

#include <math.h>

static int32_t between(int32_t least, int32_t most)
{
    return least + (int32_t)(random_u64() % (uint64_t)(most - least + 1));
}

static double weight(int32_t pixel, int32_t n_in, fio_trim trim, int32_t place, int32_t n_out)
{
    double scale = (n_in - (double)(trim.before + trim.after) / SUBPIXELS) / n_out;
    double centre = (double)trim.before / SUBPIXELS + (place + 0.5) * scale;
    return fmax(0, 1 - fabs(pixel + 0.5 - centre) / fmax(scale, 1));
}

static fio_trim any_trim(void)
{
    return between(0, 1) ? (fio_trim){0} : (fio_trim){between(0, 127), between(0, 128)};
}

static fio_status resize(const fio_image *image, size_t item_nbytes, const fio_pixels *pixels,
                         fio_view view, fio_scratch *scratch, uint8_t *out)
{
    fio_canvas canvas = {image, item_nbytes, out, {0, 0, image->width, image->height, 0}};
    return fio_resize(&canvas, pixels, view, scratch);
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
        double down = weight(v - box.top, box.bottom - box.top, view.trim_y, y, n_down);
        for (int32_t u = box.left; down > 0 && u < box.right; u++) {
            double share =
                down * weight(u - box.left, box.right - box.left, view.trim_x, x, n_across);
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
                     .trim_x = any_trim(),
                     .trim_y = any_trim(),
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
    CHECK(resize(&image, 1, &pixels, view, &scratch, out) == FIO_OK);
    for (size_t at = 0; at < plane; at++)
        for (int color = 0; color < 3; color++) {
            double exact =
                exact_value(&pixels, view, &image, at % image.width, at / image.width, color);
            CHECK(fabs(out[image.planar ? color * plane + at : 3 * at + color] - exact) < 1.1);
        }

    float *floats = malloc(3 * plane * sizeof *floats);
    memcpy(image.mean, (float[]){0.4f, 0.5f, 0.6f}, sizeof image.mean);
    memcpy(image.std, (float[]){0.3f, 0.2f, 0.1f}, sizeof image.std);
    CHECK(resize(&image, sizeof *floats, &pixels, view, &scratch, (uint8_t *)floats) == FIO_OK);
    for (size_t at = 0; at < 3 * plane; at++) {
        size_t color = image.planar ? at / plane : at % 3;
        CHECK(floats[at] == (out[at] / 255.f - image.mean[color]) / image.std[color]);
    }
    free(floats);

    fio_vectors active = fio_active.vectors;
    fio_active.vectors = FIO_PORTABLE;
    CHECK(resize(&image, 1, &pixels, view, &scratch, plain) == FIO_OK);
    fio_active.vectors = active;
    CHECK(memcmp(out, plain, 3 * plane) == 0);
    fio_buffer_release(scratch.data);
    free(data);
    free(out);
    free(plain);
}

static double clamped(double level) { return fmin(fmax(level, 0), 255); }

/* Pillow's */
static double grey_of(double red, double green, double blue)
{
    return floor((19595 * red + 38470 * green + 7471 * blue) / 65536 + 0.5);
}

/* One change of one pixel. `mean` is the image's mean grey. */
static double exact_change(int which, double amount, const double rgb[3], int color, double mean)
{
    double grey = grey_of(rgb[0], rgb[1], rgb[2]);
    double base = which == FIO_BRIGHTNESS ? 0 : which == FIO_CONTRAST ? mean : grey;
    if (which != FIO_HUE)
        return floor(clamped(base + amount * (rgb[color] - base)));
    double high = fmax(rgb[0], fmax(rgb[1], rgb[2]));
    double chroma = high - fmin(rgb[0], fmin(rgb[1], rgb[2]));
    int top = high == rgb[0] ? 0 : high == rgb[1] ? 1 : 2;
    double sixths = chroma ? 2 * top + (rgb[(top + 1) % 3] - rgb[(top + 2) % 3]) / chroma : 0;
    double k = fmod(sixths + 6 * amount + 17 - 2 * color, 6);
    return high - chroma * fmax(0, fmin(fmin(k, 4 - k), 1));
}

static void test_jitter(void)
{
    size_t count = (size_t)between(1, 600);
    uint8_t *before = malloc(3 * count), *after = malloc(3 * count), *plain = malloc(3 * count);
    random_bytes(before, 3 * count);
    fio_jitter jitter = {{{1, 1}, {1, 1}, {1, 1}, {0, 0}}, 1, 0};
    int which = between(0, FIO_HUE);
    double amount = which == FIO_HUE ? between(-500, 500) / 1000. : between(0, 2000) / 1000.;
    amount *= which != FIO_HUE && !between(0, 9) ? 50 : 1;
    jitter.ranges[which][0] = jitter.ranges[which][1] = amount;
    fio_jitter_planes(&jitter, random_u64(), memcpy(after, before, 3 * count), count);
    double mean = 0;
    for (size_t i = 0; i < count; i++)
        mean += grey_of(before[i], before[count + i], before[2 * count + i]);
    mean = floor(mean / count + 0.5);
    for (size_t i = 0; i < 3 * count; i++) {
        const uint8_t *red = before + i % count;
        double rgb[3] = {red[0], red[count], red[2 * count]};
        CHECK(fabs(after[i] - exact_change(which, amount, rgb, i / count, mean)) <= 1);
    }

    jitter =
        (fio_jitter){{{0, 2}, {0, between(2, 100)}, {0, between(2, 100)}, {-0.5, 0.5}}, 1, 0.2};
    uint64_t seed = random_u64();
    fio_jitter_planes(&jitter, seed, memcpy(after, before, 3 * count), count);
    fio_vectors active = fio_active.vectors;
    fio_active.vectors = FIO_PORTABLE;
    fio_jitter_planes(&jitter, seed, memcpy(plain, before, 3 * count), count);
    fio_active.vectors = active;
    CHECK(memcmp(after, plain, 3 * count) == 0);

    uint8_t *pixels = malloc(PIXEL_NBYTES * count);
    fio_active_image_kernels()->from_planes(pixels, before, count, count);
    for (size_t i = 0; i < 3 * count; i++)
        CHECK(pixels[PIXEL_NBYTES * (i % count) + i / count] == before[i]);
    free(pixels);
    free(before);
    free(after);
    free(plain);
}

static void test_jitters_draws(void)
{
    const fio_jitter jitter = {{{0.6, 1.4}, {0.6, 1.4}, {0.8, 1.2}, {-0.1, 0.1}}, 0.8, 0.2};
    uint32_t crc = 0;
    for (uint64_t seed = 0; seed < 2000; seed++) {
        uint8_t planes[3 * 70];
        for (size_t i = 0; i < sizeof planes; i++)
            planes[i] = (uint8_t)(i * i / 3 + seed);
        fio_jitter_planes(&jitter, seed, planes, sizeof planes / 3);
        crc = fio_crc32c(crc, planes, sizeof planes);
    }
    CHECK(crc == 0xD6BE4EA4u); /* on every processor, and in every release */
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
    for (int round = 0; round < 400; round++)
        test_jitter();
    test_jitters_draws();
    test_boxes();
    test_markers();
    static const char exif[] = "MM\0*\0\0\0\x08\0\2"
                               "\1\x0f\0\2\0\0\0\1\0\0\0\0" /* the camera's make */
                               "\1\x12\0\3\0\0\0\1\0\6\0\0";
    static const char xmp[] = "<x tiff:Orientation=\"6";
    test_orientation(fio_exif_orientation, exif, sizeof exif - 1);
    test_orientation(fio_xmp_orientation, xmp, sizeof xmp - 1);
}
