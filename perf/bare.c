/* The limit: padded batches from a mapped flat file, with no checks and no format. */
#include <stdint.h>
#include <string.h>

/* Returns the size of a row. `ahead` is how many records to prefetch, or 0 for the plain loop. */
int64_t pad_batch(const char *data, const int64_t *offsets, const int64_t *labels,
                  const int64_t *indices, int64_t count, char *out, int64_t *out_labels, int ahead)
{
    int64_t width = 0;
    for (int64_t k = 0; k < count; k++) {
        int64_t size = offsets[indices[k] + 1] - offsets[indices[k]];
        width = size > width ? size : width;
        out_labels[k] = labels[indices[k]];
    }
    for (int64_t k = 0; k < count; k++, out += width) {
        if (ahead && k + ahead < count) {
            const int64_t *next = &offsets[indices[k + ahead]];
            for (int64_t at = next[0]; at < next[1] && at < next[0] + 2048; at += 64)
                __builtin_prefetch(data + at);
        }
        int64_t start = offsets[indices[k]], size = offsets[indices[k] + 1] - start;
        memcpy(out, data + start, size);
        memset(out + size, 0, width - size);
    }
    return width;
}
