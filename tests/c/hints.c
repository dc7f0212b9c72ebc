/* When reads are announced to the kernel, and how wide. */
#include "check.h"

#define ROWS 256
#define MIB (1ull << 20)

static void pass_batches(int count, bool hinted, fio_reads reads)
{
    while (count--)
        fio_note_reads(ROWS, hinted, reads);
}

static bool is_wide(uint64_t memory_nbytes)
{
    fio_set_memory(memory_nbytes);
    return fio_hints_for(&(fio_request){.cold = true}).wide;
}

static void hints_follow_the_disk_but_not_a_stray_miss(void)
{
    pass_batches(20, true, (fio_reads){0, 0});
    CHECK(!fio_is_cold());
    pass_batches(20, false, (fio_reads){1, MIB}); /* one fault, and the kernel's read around it */
    CHECK(!fio_is_cold());
    pass_batches(1, false, (fio_reads){50, 50 * MIB});
    CHECK(fio_is_cold());
    pass_batches(20, true, (fio_reads){0, MIB});
    CHECK(fio_is_cold());
    pass_batches(20, true, (fio_reads){0, 4096});
    CHECK(!fio_is_cold());
    pass_batches(1, false, (fio_reads){0, MIB}); /* pread, which makes no faults */
    CHECK(fio_is_cold());
}

static void hints_widen_for_one_pass_over_data_that_fits(void)
{
    fio_note_opened(1000 * MIB);
    pass_batches(10, true, (fio_reads){0, MIB});
    CHECK(!is_wide(4000 * MIB));
    pass_batches(300, true, (fio_reads){0, MIB});
    CHECK(is_wide(4000 * MIB) && !is_wide(1000 * MIB));
    fio_note_closed(1000 * MIB);
    fio_note_opened(1000 * MIB);
    CHECK(!is_wide(4000 * MIB));
    pass_batches(1001, true, (fio_reads){0, MIB});
    CHECK(!is_wide(4000 * MIB));
    fio_note_closed(1000 * MIB);
}

static void a_wide_hint_stays_inside_its_file(void)
{
    fio_file file = {.size = MIB + 5};
    fio_hints hints = {.wide = true};
    fio_hint(&hints, &file, MIB - 1, 3);
    CHECK(hints.start < MIB - 4096 && hints.start % 4096 == 0 && hints.end == file.size);
}

void test_hints(void)
{
    hints_follow_the_disk_but_not_a_stray_miss();
    hints_widen_for_one_pass_over_data_that_fits();
    a_wide_hint_stays_inside_its_file();
}
