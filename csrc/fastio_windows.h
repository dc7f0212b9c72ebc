/* Which slices of which records make a window. */
#ifndef FASTIO_WINDOWS_H
#define FASTIO_WINDOWS_H

#include "fastio.h"

#pragma GCC visibility push(default)

/* Neighbouring records, whose elements lie end to end. */
typedef struct {
    /* An int64 for each record, which need not be aligned, and may lie in a mapping. The record
     * starts (that - the first one's) >> shift elements into the stretch. */
    const uint8_t *starts;
    int64_t shift;
} fio_stretch;

/* Window k starts at element `firsts[k]`, in stretch `members[k]`, and ends before `stops[k]`. */
typedef struct {
    /* Each that has elements of a window is filled in. */
    const fio_stretch *stretches;
    /* Each stretch's first record and first element, and then the counts of all. */
    const int64_t *record_bounds, *element_bounds;
    size_t n_windows;
    const int64_t *members, *firsts, *stops;
    int64_t *scratch; /* 3 for each window */
    /* The runs: each one's record and slice, and for each window the count up to its end. */
    int64_t *records, *ends;
    fio_slice *slices;
    int64_t capacity, n_runs;
} fio_windows;

/* Where `n_runs` comes back above `capacity`, call it again with that much room. Fails if the
 * starts are out of order or have gone, as when their file is rewritten. */
fio_status fio_window_runs(fio_windows *windows);

#pragma GCC visibility pop

#endif
