/*
 * PNGs of one channel, which is what masks are: greys or palette indices, of 1 to 16 bits.
 *
 * All of the data is inflated and checked, so a cut or a changed byte is seen wherever the crop
 * falls. Anything unusual is left to the caller.
 */
#include "image.h"

#define SIGNATURE "\x89PNG\r\n\x1a\n"
#define SIGNATURE_NBYTES 8
#define CHUNK_NBYTES 12 /* beside its body: a size, a type and a CRC */
#define HEADER_NBYTES 13
#define MOST_RATIO 1032 /* that deflate can reach */

enum { GREY = 0, PALETTE = 3 };
enum { NONE, SUB, UP, AVERAGE, PAETH, N_FILTERS };

typedef struct {
    const uint8_t *type, *body;
    size_t nbytes;
} chunk;

static uint32_t big_u32(const uint8_t *at) { return __builtin_bswap32(load_u32(at)); }

static bool is_of(chunk c, const char *type) { return !memcmp(c.type, type, 4); }

/* Moves *at past it. False if it is cut short. */
static bool next_chunk(const uint8_t **at, const uint8_t *end, chunk *c)
{
    if (end - *at < CHUNK_NBYTES || big_u32(*at) > (size_t)(end - *at - CHUNK_NBYTES))
        return false;
    *c = (chunk){*at + 4, *at + 8, big_u32(*at)};
    *at += CHUNK_NBYTES + c->nbytes;
    return true;
}

static bool read_header(chunk c, const fio_image_limits *limits, fio_png *png)
{
    if (!is_of(c, "IHDR") || c.nbytes != HEADER_NBYTES)
        return false;
    uint64_t width = big_u32(c.body), height = big_u32(c.body + 4);
    int bits = c.body[8], kind = c.body[9];
    *png = (fio_png){(int32_t)width, (int32_t)height, bits, NULL, 1 + (width * bits + 7) / 8};
    return png->width > 0 && png->height > 0 && width * height <= limits->pixels
        && width * height * PIXEL_NBYTES <= limits->nbytes && __builtin_popcount(bits) == 1
        && ((kind == GREY && bits <= 16) || (kind == PALETTE && bits <= 8))
        && !(c.body[10] | c.body[11] | c.body[12]);
}

/* Whether it leaves the first image's values as they are, and the way up that they are stored. */
static bool is_harmless(chunk c)
{
    static const char *const known[] = {"PLTE", "tRNS", "pHYs", "gAMA", "cHRM",
                                        "sRGB", "iCCP", "bKGD", "tIME", "sBIT"};
    for (size_t k = 0; k < sizeof known / sizeof *known; k++)
        if (is_of(c, known[k]))
            return true;
    if (is_of(c, "eXIf"))
        return fio_exif_orientation(c.body, c.nbytes) == FIO_UPRIGHT;
    /* Text may hold EXIF or XMP, which its keyword then names. */
    size_t keyword_nbytes = strnlen((const char *)c.body, c.nbytes);
    return (is_of(c, "tEXt") || is_of(c, "zTXt") || is_of(c, "iTXt"))
        && !memmem(c.body, keyword_nbytes, "exif", 4) && !memmem(c.body, keyword_nbytes, "xmp", 3);
}

static bool is_sound(const fio_isal *library, chunk c)
{
    return fio_isal_crc32(library, c.type, 4 + c.nbytes) == big_u32(c.body + c.nbytes);
}

/* Joins the bodies of the IDAT chunks, which have a checksum of their own. 0 unless all is plain.
 */
static size_t join_data(const fio_isal *library, const uint8_t *at, const uint8_t *end,
                        uint8_t *out)
{
    size_t nbytes = 0;
    bool is_past_data = false;
    for (chunk c; next_chunk(&at, end, &c);) {
        if (is_of(c, "IEND"))
            return nbytes;
        if (is_of(c, "IDAT") && !is_past_data) {
            memcpy(out + nbytes, c.body, c.nbytes);
            nbytes += c.nbytes;
        } else if (is_harmless(c) && is_sound(library, c)) {
            is_past_data = nbytes > 0;
        } else {
            break;
        }
    }
    return 0;
}

bool fio_inflate_png(const fio_mask *mask, const uint8_t *data, size_t nbytes, fio_scratch *scratch,
                     fio_png *png)
{
    if (nbytes < SIGNATURE_NBYTES || memcmp(data, SIGNATURE, SIGNATURE_NBYTES))
        return false;
    const uint8_t *at = data + SIGNATURE_NBYTES, *end = data + nbytes;
    chunk header;
    if (!next_chunk(&at, end, &header) || !read_header(header, &mask->image.limits, png)
        || !is_sound(mask->library, header))
        return false;
    /* A row of zeros lies above the first, for its filter to look at. */
    size_t rows_nbytes = png->stride * (size_t)png->height;
    if (rows_nbytes / MOST_RATIO > nbytes
        || !fio_reserve(scratch, nbytes + png->stride + rows_nbytes))
        return false;
    png->rows = (uint8_t *)memset(scratch->data + nbytes, 0, png->stride) + png->stride;
    size_t joined_nbytes = join_data(mask->library, at, end, scratch->data);
    if (!fio_isal_inflate(mask->library, scratch->data, joined_nbytes, png->rows, rows_nbytes))
        return false;
    for (size_t start = 0; start < rows_nbytes; start += png->stride)
        if (png->rows[start] >= N_FILTERS)
            return false;
    return true;
}

FIO_INLINE int predicted(int filter, int left, int above, int corner)
{
    if (filter != PAETH)
        return filter == SUB ? left : (left + above) / 2;
    int from_left = abs(above - corner), from_above = abs(left - corner);
    int from_corner = abs(left + above - 2 * corner);
    int other = from_above <= from_corner ? above : corner;
    return from_left <= from_above && from_left <= from_corner ? left : other;
}

/* Each value depends on the one before it. But a mask is mostly flat, so eight differences of zero
 * are taken at once: they repeat the left value, or, where Paeth's corner equals that, the row
 * above. `step` is the size of a value, or 1 if that is less. */
FIO_INLINE void unfilter_row(int filter, uint8_t *restrict row, const uint8_t *restrict above,
                             size_t nbytes, size_t step)
{
    size_t x = 0;
    for (; x < step; x++)
        row[x] = (uint8_t)(row[x] + predicted(filter, 0, above[x], 0));
    while (x < nbytes) {
        if (filter != AVERAGE && x + 8 <= nbytes && !load_u64(row + x)
            && (filter == SUB || !memcmp(row + x - step, above + x - step, step))) {
            uint64_t repeated = step == 1 ? row[x - 1] * 0x0101010101010101u
                                          : load_u16(row + x - 2) * 0x0001000100010001u;
            do
                memcpy(row + x, filter == SUB ? (const uint8_t *)&repeated : above + x, 8);
            while ((x += 8) + 8 <= nbytes && !load_u64(row + x));
        }
        for (size_t stop = min_u64(x + 8, nbytes); x < stop; x++)
            row[x] =
                (uint8_t)(row[x] + predicted(filter, row[x - step], above[x], above[x - step]));
    }
}

FIO_INLINE void unfilter_rows(const fio_png *png, int32_t n_rows, size_t step)
{
    size_t nbytes = png->stride - 1;
    for (int32_t y = 0; y < n_rows; y++) {
        uint8_t *restrict row = png->rows + y * png->stride + 1;
        const uint8_t *restrict above = png->rows + y * png->stride + 1 - png->stride;
        if (row[-1] == UP)
            for (size_t x = 0; x < nbytes; x++)
                row[x] = (uint8_t)(row[x] + above[x]);
        else if (row[-1] == SUB)
            unfilter_row(SUB, row, above, nbytes, step);
        else if (row[-1] == AVERAGE)
            unfilter_row(AVERAGE, row, above, nbytes, step);
        else if (row[-1] == PAETH)
            unfilter_row(PAETH, row, above, nbytes, step);
    }
}

void fio_unfilter_png(const fio_png *png, int32_t n_rows)
{
    if (png->bits == 16)
        unfilter_rows(png, n_rows, 2);
    else
        unfilter_rows(png, n_rows, 1);
}
