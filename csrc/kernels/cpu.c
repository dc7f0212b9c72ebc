/* Start-up, and the choice of vector code. */
#include "batch/kept.h"

fio_kernels fio_active;
static const char *active_name;

static const struct {
    const char *name;
    bool (*select)(fio_kernels *);
} sets[] = {
#if defined(__x86_64__)
    {"avx512", fio_select_avx512},
    {"avx2", fio_select_avx2},
#elif defined(__aarch64__)
    {"neon", fio_select_neon},
#endif
    {"portable", fio_select_portable},
};

#define N_SETS (sizeof sets / sizeof *sets)

bool fio_use_isa(const char *name)
{
    for (size_t i = 0; i < N_SETS; i++) {
        fio_kernels kernels;
        if (strcmp(name, sets[i].name) == 0 && sets[i].select(&kernels)) {
            fio_active = kernels;
            active_name = sets[i].name;
            return true;
        }
    }
    return false;
}

const char *fio_isa(void) { return active_name; }

void fio_init(void)
{
    if (active_name)
        return;
    for (size_t i = 0; !fio_use_isa(sets[i].name); i++)
        ;
    fio_guard_init();
    fio_descriptors_init();
    fio_buffers_init();
    fio_kept_init();
}
