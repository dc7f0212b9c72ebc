/* What took a pass over a large field to learn, kept for later requests within a bound. */
#ifndef FIO_KEPT_H
#define FIO_KEPT_H

#include "internal.h"

/* A field, and what is kept of it. */
typedef struct {
    uint64_t file, offset, nbytes;
    uint64_t kind; /* a field's checksum for its checkpoints, and above any checksum for all else */
    uint64_t version;
} fio_key;

void fio_kept_init(void);

/* For a span in a file. It holds even if that file is opened anew for each request. */
fio_key fio_lasting_key(const fio_span *span);

/* NULL if nothing is kept. Else the table is locked until fio_kept_return. */
const void *fio_kept_borrow(const fio_key *key, size_t *nbytes);
void fio_kept_return(void);

/* Keeps a copy, if there is memory for one. */
void fio_keep(const fio_key *key, const void *data, size_t nbytes);

#endif
