/*
 * Decodes part of a JPEG with a libjpeg-turbo that is already loaded.
 *
 * So that no header is needed to build, the structs below restate the start of the library's own,
 * which versions 6.2 to 8 of its binary interface have in common.
 */
#include "image.h"

#include <setjmp.h>

#define COLOR_SPACE_RGBX 7
#define FIRST_VERSION 62
#define LAST_VERSION 80
#define ROWS_AT_ONCE 16
/* Colour is upsampled from its neighbours, so the edge of what is decoded comes out differently.
 * A progressive file that lacks its last scans is also smoothed, from two blocks away. */
#define MARGIN 2
#define PROGRESSIVE_MARGIN 34
#define NARROWEST 32 /* below which the library may upsample in another way */

typedef struct decoder decoder;

typedef struct {
    void (*error_exit)(decoder *);
    void (*emit_message)(decoder *, int level);
    void *other_methods[3];
    int message_code;
    int message_numbers[20];
    void *room[16];
} error_manager;

struct decoder {
    error_manager *errors;
    void *memory_manager, *progress;
    jmp_buf *landing; /* in the place that is kept for the caller */
    int is_decompressor, state;
    void *source;
    unsigned width, height;
    int n_components, color_space, out_color_space;
    void *room[128];
};

typedef struct {
    error_manager *(*std_error)(error_manager *);
    void (*create)(decoder *, int version, size_t struct_nbytes);
    void (*mem_src)(decoder *, const uint8_t *data, unsigned long nbytes);
    int (*read_header)(decoder *, int require_image);
    int (*start)(decoder *);
    void (*crop_scanline)(decoder *, unsigned *left, unsigned *width);
    unsigned (*skip_scanlines)(decoder *, unsigned count);
    unsigned (*read_scanlines)(decoder *, uint8_t **rows, unsigned count);
    void (*destroy)(decoder *);
} functions;

const char *const fio_libjpeg_names[FIO_N_LIBJPEG_FUNCTIONS] = {
    "jpeg_std_error",      "jpeg_CreateDecompress", "jpeg_mem_src",
    "jpeg_read_header",    "jpeg_start_decompress", "jpeg_crop_scanline",
    "jpeg_skip_scanlines", "jpeg_read_scanlines",   "jpeg_destroy_decompress",
};
_Static_assert(sizeof(functions) == sizeof fio_libjpeg_names, "a name for each function");

/* It is the caller's, since a jump leaves the locals of the function that it lands in undefined. */
typedef struct {
    functions call;
    decoder state;
    error_manager errors;
    jmp_buf landing;
} session;

static void give_up(decoder *state) { longjmp(*state->landing, 1); }

static void give_up_at_warning(decoder *state, int level)
{
    if (level < 0)
        give_up(state);
}

static void begin(session *s, const fio_libjpeg *library)
{
    memcpy(&s->call, library->functions, sizeof s->call);
    s->state = (decoder){.errors = s->call.std_error(&s->errors), .landing = &s->landing};
    s->errors.error_exit = give_up;
    s->errors.emit_message = give_up_at_warning;
}

/* The library's complaint about a wrong version or size holds the right one. */
static int complaint_of(session *s, int version)
{
    if (setjmp(s->landing))
        return s->errors.message_numbers[0];
    s->call.create(&s->state, version, 0);
    return 0;
}

bool fio_libjpeg_init(fio_libjpeg *library)
{
    session s;
    begin(&s, library);
    library->version = complaint_of(&s, 0);
    library->struct_nbytes = (size_t)complaint_of(&s, library->version);
    return library->version >= FIRST_VERSION && library->version <= LAST_VERSION
        && library->struct_nbytes >= offsetof(decoder, room)
        && library->struct_nbytes <= sizeof(decoder);
}

static bool read_box(session *s, const fio_jpeg *jpeg, fio_box box, fio_scratch *scratch,
                     fio_pixels *pixels)
{
    decoder *state = &s->state;
    s->call.read_header(state, true);
    if (state->width != (unsigned)jpeg->width || state->height != (unsigned)jpeg->height)
        return false;
    state->out_color_space = COLOR_SPACE_RGBX;
    if (!s->call.start(state))
        return false;

    int32_t margin = jpeg->is_progressive ? PROGRESSIVE_MARGIN : MARGIN;
    int32_t right = box.right + margin > NARROWEST ? box.right + margin : NARROWEST;
    right = right < jpeg->width ? right : jpeg->width;
    int32_t first = box.left - margin < right - NARROWEST ? box.left - margin : right - NARROWEST;
    unsigned left = first > 0 ? (unsigned)first : 0, width = (unsigned)right - left;
    s->call.crop_scanline(state, &left, &width); /* which moves `left` back to a block's edge */

    size_t stride = fio_aligned((size_t)width * PIXEL_NBYTES);
    unsigned top = (unsigned)box.top, height = (unsigned)(box.bottom - box.top);
    uint8_t *data = fio_reserve(scratch, stride * height + PIXEL_NBYTES);
    if (!data || (top && s->call.skip_scanlines(state, top) != top))
        return false;
    /* The library writes aligned rows past the cache, and these are about to be read. */
    data += PIXEL_NBYTES;
    for (unsigned done = 0, got; done < height; done += got) {
        uint8_t *rows[ROWS_AT_ONCE];
        unsigned count = (unsigned)min_u64(height - done, ROWS_AT_ONCE);
        for (unsigned k = 0; k < count; k++)
            rows[k] = data + (done + k) * stride;
        if (!(got = s->call.read_scanlines(state, rows, count)))
            return false;
    }
    *pixels = (fio_pixels){data, stride, (int32_t)left, box.top};
    return true;
}

static __attribute__((noinline)) bool attempt(session *s, const fio_libjpeg *library,
                                              const uint8_t *data, size_t nbytes,
                                              const fio_jpeg *jpeg, const fio_box *box,
                                              fio_scratch *scratch, fio_pixels *pixels)
{
    if (setjmp(s->landing))
        return false;
    s->call.create(&s->state, library->version, library->struct_nbytes);
    s->call.mem_src(&s->state, data, nbytes);
    return read_box(s, jpeg, *box, scratch, pixels);
}

/* Each image gets a new decoder, since an old one would lend it the tables of the image before. */
bool fio_decode_jpeg(const fio_libjpeg *library, const uint8_t *data, size_t nbytes,
                     const fio_jpeg *jpeg, fio_box box, fio_scratch *scratch, fio_pixels *pixels)
{
    session s;
    begin(&s, library);
    bool decoded = attempt(&s, library, data, nbytes, jpeg, &box, scratch, pixels);
    s.call.destroy(&s.state);
    return decoded;
}

bool fio_libjpeg_decode(const fio_libjpeg *library, const uint8_t *data, size_t nbytes, fio_box box,
                        uint8_t *out)
{
    fio_jpeg jpeg;
    fio_scratch scratch = {0};
    fio_pixels pixels;
    bool decoded = fio_parse_jpeg(data, nbytes, &jpeg) && jpeg.is_plain && 0 <= box.left
                && box.left < box.right && box.right <= jpeg.width && 0 <= box.top
                && box.top < box.bottom && box.bottom <= jpeg.height
                && fio_decode_jpeg(library, data, nbytes, &jpeg, box, &scratch, &pixels);
    size_t row_nbytes = decoded ? (size_t)(box.right - box.left) * PIXEL_NBYTES : 0;
    for (int32_t y = box.top; decoded && y < box.bottom; y++, out += row_nbytes)
        memcpy(out, fio_pixel_at(&pixels, box.left, y), row_nbytes);
    fio_buffer_release(scratch.data);
    return decoded;
}
