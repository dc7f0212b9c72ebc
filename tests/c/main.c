/* Runs every test of the core with each instruction set that this processor has. */
#include "check.h"

#include <unistd.h>

static char paths[1024][256];
static size_t n_paths;
static pid_t owner;

uint64_t random_u64(void)
{
    static uint64_t state = 88172645463325252u;
    state ^= state << 13;
    state ^= state >> 7;
    return state ^= state << 17;
}

void random_bytes(void *out, size_t nbytes)
{
    for (size_t i = 0; i < nbytes; i++)
        ((uint8_t *)out)[i] = (uint8_t)(random_u64() >> 32);
}

const char *scratch_file(const void *data, size_t nbytes)
{
    CHECK(n_paths < sizeof paths / sizeof *paths);
    char *path = paths[n_paths++];
    snprintf(path, sizeof *paths, "%s/fastio-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    int fd = mkstemp(path);
    CHECK(fd >= 0 && write(fd, data, nbytes) == (ssize_t)nbytes && close(fd) == 0);
    return path;
}

static void remove_files(void)
{
    while (n_paths && getpid() == owner)
        unlink(paths[--n_paths]);
}

int main(void)
{
    static const char *const sets[] = {"portable", "avx2", "avx512", "neon"};
    owner = getpid();
    atexit(remove_files);
    fio_init();
    for (size_t i = 0; i < sizeof sets / sizeof *sets; i++) {
        if (!fio_use_isa(sets[i]))
            continue;
        test_kernels();
        test_files();
        test_hints();
        test_requests();
        test_decoding();
        test_images();
        remove_files();
        printf("core tests pass with %s\n", fio_isa());
    }
    return 0;
}
