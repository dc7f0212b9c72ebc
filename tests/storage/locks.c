/* Preloaded, it gives flock the habits of the file system that FASTIO_TEST_LOCKS names. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

static int is(const char *name) { return !strcmp(getenv("FASTIO_TEST_LOCKS"), name); }

static int fail(int code)
{
    errno = code;
    return -1;
}

int flock(int fd, int operation)
{
    if (is("dvs"))
        return fail(524);
    if (is("nfs") && operation & LOCK_EX && (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY)
        return fail(EBADF);
    if (!is("cifs"))
        return (int)syscall(SYS_flock, fd, operation);
    /* A lock on all of the file's bytes. */
    struct flock lock = {.l_type = operation & LOCK_UN ? F_UNLCK
                                 : operation & LOCK_EX ? F_WRLCK
                                                       : F_RDLCK};
    return fcntl(fd, operation & LOCK_NB ? F_OFD_SETLK : F_OFD_SETLKW, &lock);
}

/* On CIFS such locks are mandatory. */
ssize_t pread(int fd, void *out, size_t nbytes, off_t offset)
{
    struct flock lock = {.l_type = F_RDLCK, .l_start = offset, .l_len = (off_t)nbytes};
    if (is("cifs") && nbytes && !fcntl(fd, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK)
        return fail(EACCES);
    return syscall(SYS_pread64, fd, out, nbytes, offset);
}

ssize_t pread64(int fd, void *out, size_t nbytes, off_t offset)
{
    return pread(fd, out, nbytes, offset);
}
