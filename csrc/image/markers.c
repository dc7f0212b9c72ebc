/*
 * Walks a JPEG's markers, and decodes nothing.
 *
 * Decoding stops at the foot of the crop, so only this sees a cut below it. It also finds what an
 * image would cost before any of that is spent.
 */
#include "image.h"

enum {
    STUFFED = 0x00,
    TEM = 0x01,
    SOF_BASELINE = 0xC0,
    SOF_PROGRESSIVE = 0xC2,
    DHT = 0xC4,
    JPG = 0xC8,
    DAC = 0xCC,
    SOF_LAST = 0xCF,
    RST_FIRST = 0xD0,
    RST_LAST = 0xD7,
    SOI = 0xD8,
    EOI = 0xD9,
    SOS = 0xDA,
    DQT = 0xDB,
    DRI = 0xDD,
    APP_FIRST = 0xE0,
    APP_EXIF = 0xE1,
    APP_LAST = 0xEF,
    COM = 0xFE,
    FILL = 0xFF,
};

typedef struct {
    fio_jpeg *jpeg;
    uint64_t n_blocks; /* of 8 x 8 samples, in all components */
    uint32_t n_components;
    int frame;               /* the code of its frame's marker */
    bool keeps_blocks;       /* whether all of them are held until the last scan */
    int32_t by_exif, by_xmp; /* the orientation that each gives, or 0 */
} walk;

static uint32_t big_u16(const uint8_t *at) { return (uint32_t)at[0] << 8 | at[1]; }

static void read_frame(walk *w, int code, const uint8_t *body, size_t nbytes)
{
    fio_jpeg *jpeg = w->jpeg;
    if (w->frame || nbytes < 6 || nbytes < 6 + 3u * body[5]) {
        jpeg->is_plain = false;
        return;
    }
    w->frame = code;
    w->n_components = body[5];
    jpeg->height = (int32_t)big_u16(body + 1);
    jpeg->width = (int32_t)big_u16(body + 3);
    jpeg->is_progressive = (code & 3) == 2;
    jpeg->is_plain &= code <= SOF_PROGRESSIVE && body[0] == 8 && (body[5] == 1 || body[5] == 3);
    uint64_t most_across = 1, most_down = 1, shares = 0;
    for (const uint8_t *sampling = body + 7; sampling < body + 6 + 3 * body[5]; sampling += 3) {
        uint64_t across = *sampling >> 4, down = *sampling & 15;
        most_across = across > most_across ? across : most_across;
        most_down = down > most_down ? down : most_down;
        shares += across * down;
    }
    w->n_blocks = (uint64_t)jpeg->width * jpeg->height * shares / (most_across * most_down * 64);
}

/* Pillow refuses a file in which one of these is too short, though libjpeg passes over it. */
static bool is_short_note(const uint8_t *body, size_t nbytes)
{
    return nbytes >= 4 && nbytes < 14
        && (!memcmp(body, "JFIF", 4) || !memcmp(body, "ICC_", 4)
            || (!memcmp(body, "Adob", 4) && nbytes < 12));
}

static void read_orientation(walk *w, const uint8_t *body, size_t nbytes)
{
    static const char exif[] = "Exif\0", xmp[] = "http://ns.adobe.com/xap/1.0/";
    if (w->by_exif)
        return;
    if (nbytes >= sizeof exif && !memcmp(body, exif, sizeof exif))
        w->by_exif = fio_exif_orientation(body + sizeof exif, nbytes - sizeof exif);
    else if (nbytes >= sizeof xmp && !memcmp(body, xmp, sizeof xmp))
        w->by_xmp = fio_xmp_orientation(body + sizeof xmp, nbytes - sizeof xmp);
}

static void read_segment(walk *w, int code, const uint8_t *body, size_t nbytes)
{
    fio_jpeg *jpeg = w->jpeg;
    /* After a lone scan, libjpeg would not get far enough to refuse what follows. */
    jpeg->is_plain &= !jpeg->n_scans || w->keeps_blocks;
    if (code == SOS) {
        if (!jpeg->n_scans++)
            w->keeps_blocks = jpeg->is_progressive || (nbytes && body[0] < w->n_components);
    } else if (code >= SOF_BASELINE && code <= SOF_LAST && code != DHT && code != JPG
               && code != DAC) {
        read_frame(w, code, body, nbytes);
    } else if (code >= APP_FIRST && code <= APP_LAST) {
        jpeg->is_plain &= !is_short_note(body, nbytes);
        if (code == APP_EXIF && !jpeg->n_scans)
            read_orientation(w, body, nbytes);
    } else {
        jpeg->is_plain &= code == DHT || code == DQT || code == DRI || code == COM;
    }
}

/* Whether the end marker was reached. */
static bool read_segments(walk *w, const uint8_t *at, const uint8_t *end)
{
    bool in_scan = false;
    for (const uint8_t *mark; end - at >= 2 && (mark = memchr(at, FILL, (size_t)(end - at - 1)));) {
        int code = mark[1];
        bool is_data = code == STUFFED || (code >= RST_FIRST && code <= RST_LAST);
        w->jpeg->is_plain &= (in_scan || (mark == at && !is_data)) && code != TEM && code != SOI;
        at = mark + (code == FILL ? 1 : 2);
        if (code == EOI)
            return true;
        if (is_data || code == FILL || code == TEM || code == SOI)
            continue;
        if (end - at < 2 || big_u16(at) > (size_t)(end - at))
            return false;
        size_t nbytes = big_u16(at) < 2 ? 2 : big_u16(at);
        read_segment(w, code, at + 2, nbytes - 2);
        at += nbytes;
        in_scan = code == SOS;
    }
    return false;
}

bool fio_parse_jpeg(const uint8_t *data, size_t nbytes, fio_jpeg *jpeg)
{
    *jpeg = (fio_jpeg){.is_plain = true};
    if (nbytes < 3 || data[0] != FILL || data[1] != SOI || data[2] != FILL)
        return jpeg->is_plain = false;
    walk w = {.jpeg = jpeg};
    jpeg->has_end = read_segments(&w, data + 2, data + nbytes);
    jpeg->orientation = w.by_exif ? w.by_exif : w.by_xmp ? w.by_xmp : FIO_UPRIGHT;
    /* A Huffman code spends at least one bit on each block. */
    jpeg->is_too_short = w.frame && w.frame < JPG && w.n_blocks / 8 > nbytes;
    jpeg->decoded_nbytes = (uint64_t)jpeg->width * jpeg->height * PIXEL_NBYTES
                         + (w.keeps_blocks ? w.n_blocks * 64 * sizeof(int16_t) : 0);
    jpeg->is_plain &=
        jpeg->has_end && !jpeg->is_too_short && jpeg->n_scans && jpeg->width && jpeg->height;
    return true;
}
