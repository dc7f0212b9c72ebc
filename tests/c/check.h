/* The little that the core's test program needs. */
#ifndef CHECK_H
#define CHECK_H

#include "internal.h"

#include <stdio.h>

#define CHECK(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "%s:%d: with %s: %s\n", __FILE__, __LINE__, fio_isa(), #condition); \
            exit(1); \
        } \
    } while (0)

uint64_t random_u64(void);
void random_bytes(void *out, size_t nbytes);

/* A new file with this content. The path is valid until the program ends, which removes it. */
const char *scratch_file(const void *data, size_t nbytes);

void test_kernels(void);
void test_files(void);
void test_hints(void);
void test_requests(void);
void test_decoding(void);
void test_images(void);

#endif
