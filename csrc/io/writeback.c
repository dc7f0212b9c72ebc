/* Starts writing early, so that a later fsync finds less to do. */
#include "internal.h"

#include <fcntl.h>

void fio_start_writeback(int fd, uint64_t offset, uint64_t nbytes)
{
#ifdef __linux__
    /* Without a WAIT flag this reports no write error, and so leaves any for fsync to find. */
    sync_file_range(fd, (off_t)offset, (off_t)nbytes, SYNC_FILE_RANGE_WRITE);
#else
    (void)fd, (void)offset, (void)nbytes;
#endif
}
