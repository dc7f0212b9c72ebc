/*
 * A file's bytes, through a mapping or pread.
 *
 * From a mapping, a warm batch makes a few system calls however many records it has, and the file
 * holds no descriptor. With pread, each record takes at least one call.
 */
#include "internal.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/vfs.h>
#else
#include <sys/mount.h>
#endif

#define MAX_MAPPINGS 8192 /* well under vm.max_map_count, which the rest of the process shares */
#define MAX_READ_NBYTES (1u << 30)

static atomic_int n_mappings;
static _Atomic uint64_t n_opened;

/* Network and FUSE mounts are read with pread. Through a mapping, each page fault would be a round
 * trip, and a network error would arrive as SIGBUS instead of an errno. */
static bool is_remote(int fd)
{
    struct statfs info;
    if (fstatfs(fd, &info) != 0)
        return true;
#ifdef __linux__
    static const uint32_t remote[] = {
        0x6969 /* NFS */,        0x517B /* SMB */,        0xFF534D42 /* CIFS */,
        0xFE534D42 /* SMB2 */,   0x65735546 /* FUSE */,   0x0BD00BD0 /* Lustre */,
        0x47504653 /* GPFS */,   0x00C36400 /* Ceph */,   0x01021997 /* 9P */,
        0x19830326 /* BeeGFS */, 0x5346414F /* AFS */,    0x6B414653 /* kAFS */,
        0xAAD7AAEA /* PanFS */,  0x18031977 /* WekaFS */, 0x20030528 /* OrangeFS */,
    };
    for (size_t i = 0; i < sizeof remote / sizeof *remote; i++)
        if ((uint32_t)info.f_type == remote[i])
            return true;
    return false;
#else
    return !(info.f_flags & MNT_LOCAL);
#endif
}

static fio_status close_with(int fd, fio_status status)
{
    int error = errno;
    close(fd);
    errno = error;
    return status;
}

static fio_status open_file(const char *path, int *fd, struct stat *info)
{
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. With it, a regular file on
     * which Samba or nfsd holds a lease is refused, instead of being waited for. */
    for (int flags = O_NONBLOCK; (*fd = open(path, O_RDONLY | O_CLOEXEC | flags)) < 0;)
        if (errno == EWOULDBLOCK && flags)
            flags = 0;
        else if (errno != EINTR)
            return FIO_OS_ERROR;
    if (fstat(*fd, info) != 0)
        return close_with(*fd, FIO_OS_ERROR);
    if (S_ISDIR(info->st_mode)) {
        errno = EISDIR;
        return close_with(*fd, FIO_OS_ERROR);
    }
    return S_ISREG(info->st_mode) ? FIO_OK : close_with(*fd, FIO_NOT_A_FILE);
}

fio_status fio_file_reopen(fio_file *file, int *fd)
{
    struct stat info;
    if (file->fetched) /* Its copy has holes, which only fio_file_copy knows from data. */
        return FIO_NOT_A_FILE;
    TRY(open_file(file->path, fd, &info));
    fio_status status;
    if (file->watched) {
        /* Inode numbers say nothing here: FUSE gives a file new ones, and a disk reuses old ones.
         */
        status = fio_file_compare(file, *fd, &info);
        status = status == FIO_SHRUNK && !fio_is_same_inode(file, &info) ? FIO_REPLACED : status;
    } else {
        bool unchanged =
            (uint64_t)info.st_size == file->opened_size && fio_mtime_ns(&info) == file->mtime_ns;
        status =
            fio_is_same_inode(file, &info) && (unchanged || file->growing) ? FIO_OK : FIO_REPLACED;
    }
    return status == FIO_OK ? FIO_OK : close_with(*fd, status);
}

fio_status fio_read_fully(int fd, uint64_t offset, uint64_t nbytes, uint8_t *out)
{
    for (uint64_t done = 0; done < nbytes;) {
        size_t piece = min_u64(nbytes - done, MAX_READ_NBYTES);
        ssize_t got = pread(fd, out + done, piece, (off_t)(offset + done));
        if (got == 0)
            return FIO_SHRUNK;
        if (got < 0 && errno != EINTR)
            return FIO_OS_ERROR;
        done += got > 0 ? (uint64_t)got : 0;
    }
    return FIO_OK;
}

/* The canary is the last byte of the last page that is not zero. A cut before it zeroes it or takes
 * its page away; a cut after it loses only zeros, which still read as zeros. */
static fio_status place_canary(void *argument)
{
    fio_file *file = argument;
    uint64_t page_nbytes = (uint64_t)sysconf(_SC_PAGESIZE), at = file->size - 1;
    /* Asking for this page alone keeps the fault from reading far around it. */
    fio_hints hints = {0};
    fio_hint(&hints, file, at, 1);
    fio_hints_flush(&hints);
    while (at % page_nbytes && !file->map[at])
        at--;
    file->canary_offset = at;
    file->canary = file->map[at];
    return FIO_OK;
}

fio_status fio_file_intact(const fio_file *file)
{
    if (!file->map || !file->size
        || *(const volatile uint8_t *)(file->map + file->canary_offset) == file->canary)
        return FIO_OK;
    struct stat info; /* The byte has changed. Only the size tells a cut from a write. */
    bool whole = stat(file->path, &info) == 0 && fio_is_same_inode(file, &info)
              && (uint64_t)info.st_size >= file->size;
    return whole ? FIO_OK : FIO_SHRUNK;
}

fio_status fio_file_narrow(fio_file *file, uint64_t size)
{
    file->size = min_u64(file->size, size);
    return file->map && file->size ? fio_guarded(place_canary, file) : FIO_OK;
}

uint64_t fio_next_serial(void) { return atomic_fetch_add(&n_opened, 1); }

const uint8_t *fio_try_to_map(int fd, uint64_t nbytes)
{
    void *map = MAP_FAILED;
    if (atomic_fetch_add(&n_mappings, 1) < MAX_MAPPINGS)
        map = mmap(NULL, nbytes, PROT_READ, fd < 0 ? MAP_PRIVATE | MAP_ANON : MAP_SHARED, fd, 0);
    if (map != MAP_FAILED)
        return map;
    atomic_fetch_sub(&n_mappings, 1);
    return NULL;
}

fio_status fio_file_open(fio_file *file, const char *path, fio_io io, bool growing)
{
    int fd;
    struct stat info;
    *file = (fio_file){.cached_at = -1, .growing = growing, .serial = fio_next_serial()};
    TRY(open_file(path, &fd, &info));
    if (!(file->path = strdup(path)))
        return close_with(fd, FIO_NO_MEMORY);
    file->size = file->opened_size = (uint64_t)info.st_size;
    file->mtime_ns = fio_mtime_ns(&info);
    file->device = (uint64_t)info.st_dev;
    file->inode = (uint64_t)info.st_ino;
    fio_note_opened(file->opened_size);
    if (file->size && (io == FIO_IO_MMAP || (io == FIO_IO_AUTO && !is_remote(fd))))
        file->view = file->map = fio_try_to_map(fd, file->size);
    if (!file->map) {
        fio_descriptor_keep(file, fd);
        return FIO_OK;
    }
    close(fd);
    fio_status status = fio_file_narrow(file, file->size);
    if (status != FIO_OK)
        fio_file_close(file);
    return status;
}

void fio_file_close(fio_file *file)
{
    if (!file->path)
        return;
    if (file->view) {
        munmap((void *)file->view, file->fetched ? fio_fetched_nbytes(file) : file->opened_size);
        atomic_fetch_sub(&n_mappings, 1);
    }
    fio_descriptor_forget(file);
    fio_note_closed(file->opened_size);
    free(file->path);
    *file = (fio_file){.cached_at = -1};
}

fio_status fio_file_copy(fio_file *file, uint64_t offset, uint64_t nbytes, void *out)
{
    if (file->map) {
        memcpy(out, file->map + offset, nbytes);
        return FIO_OK;
    }
    if (file->fetched)
        return fio_fetched_copy(file, offset, nbytes, out);
    int fd;
    TRY(fio_descriptor_borrow(file, &fd));
    fio_status status = fio_read_fully(fd, offset, nbytes, out);
    fio_descriptor_return(file, fd);
    return status;
}

typedef struct {
    fio_file *file;
    uint64_t offset, nbytes;
    void *out;
} read_call;

static fio_status read_mapped(void *argument)
{
    read_call *call = argument;
    TRY(fio_file_copy(call->file, call->offset, call->nbytes, call->out));
    return fio_file_intact(call->file);
}

fio_status fio_file_read(fio_file *file, uint64_t offset, uint64_t nbytes, void *out)
{
    if (!fio_within(file, offset, nbytes))
        return FIO_OUT_OF_BOUNDS;
    if (!nbytes)
        return FIO_OK;
    TRY(fio_file_check(file));
    if (!file->view)
        return fio_file_copy(file, offset, nbytes, out);
    return fio_guarded(read_mapped, &(read_call){file, offset, nbytes, out});
}
