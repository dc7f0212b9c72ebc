/* Finds the runs of windows. */
#include "fastio_windows.h"
#include "internal.h"

static uint64_t start_of(const fio_stretch *stretch, int64_t record)
{
    return load_u64(stretch->starts + 8 * record);
}

/* Leaves in the scratch the record, within its stretch, that each window starts in. The searches go
 * in step and without branches, so that their cache misses overlap. */
static void search(const fio_windows *w)
{
    int64_t *found = w->scratch, *sizes = found + w->n_windows, most = 0;
    uint64_t *keys = (uint64_t *)sizes + w->n_windows;
    for (size_t k = 0; k < w->n_windows; k++) {
        int64_t m = w->members[k];
        uint64_t within = (uint64_t)(w->firsts[k] - w->element_bounds[m]);
        keys[k] = start_of(&w->stretches[m], 0) + (within << w->stretches[m].shift);
        found[k] = 0;
        sizes[k] = w->record_bounds[m + 1] - w->record_bounds[m];
        most = sizes[k] > most ? sizes[k] : most;
    }
    for (; most > 1; most -= most / 2)
        for (size_t k = 0; k < w->n_windows; k++) {
            int64_t half = sizes[k] >> 1;
            bool is_later = start_of(&w->stretches[w->members[k]], found[k] + half) <= keys[k];
            found[k] += half & -(int64_t)is_later;
            sizes[k] -= half;
        }
}

/* Adds the runs of a stretch's elements `at` to `stop`, the first of which is in `record`. */
static fio_status walk(fio_windows *w, int64_t m, int64_t record, uint64_t at, uint64_t stop)
{
    const fio_stretch *stretch = &w->stretches[m];
    int64_t count = w->record_bounds[m + 1] - w->record_bounds[m];
    uint64_t total = (uint64_t)(w->element_bounds[m + 1] - w->element_bounds[m]);
    uint64_t base = start_of(stretch, 0);
    uint64_t start = (start_of(stretch, record) - base) >> stretch->shift;
    for (; at < stop; record++) {
        uint64_t end =
            record + 1 < count ? (start_of(stretch, record + 1) - base) >> stretch->shift : total;
        if (start > at || end < at || end > total)
            return FIO_REPLACED;
        uint64_t reached = min_u64(stop, end);
        if (reached > at && w->n_runs++ < w->capacity) {
            w->records[w->n_runs - 1] = w->record_bounds[m] + record;
            w->slices[w->n_runs - 1] = (fio_slice){
                (int64_t)(at - start), (int64_t)(reached - start), (int64_t)(end - start)};
        }
        at = reached;
        start = end;
    }
    return FIO_OK;
}

static fio_status find_runs(void *argument)
{
    fio_windows *w = argument;
    search(w);
    w->n_runs = 0;
    for (size_t k = 0; k < w->n_windows; k++) {
        int64_t record = w->scratch[k], at = w->firsts[k];
        for (int64_t m = w->members[k]; at < w->stops[k]; m++, record = 0) {
            int64_t first = w->element_bounds[m], last = w->element_bounds[m + 1];
            int64_t stop = last < w->stops[k] ? last : w->stops[k];
            if (stop > at)
                TRY(walk(w, m, record, (uint64_t)(at - first), (uint64_t)(stop - first)));
            at = stop;
        }
        w->ends[k] = w->n_runs;
    }
    return FIO_OK;
}

fio_status fio_window_runs(fio_windows *windows) { return fio_guarded(find_runs, windows); }
