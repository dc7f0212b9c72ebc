/* What a folder holds, with each file's size, in one call. */
#include "internal.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

static fio_status append(fio_folder *folder, size_t *capacity, const char *name, int64_t size)
{
    size_t nbytes = strlen(name) + 1;
    /* A name takes at least two bytes, so one capacity serves both arrays. */
    if (folder->names_nbytes + nbytes > *capacity) {
        *capacity = 2 * (*capacity + nbytes);
        char *names = realloc(folder->names, *capacity);
        folder->names = names ? names : folder->names;
        int64_t *sizes = realloc(folder->sizes, *capacity / 2 * sizeof *sizes);
        folder->sizes = sizes ? sizes : folder->sizes;
        if (!names || !sizes)
            return FIO_NO_MEMORY;
    }
    memcpy(folder->names + folder->names_nbytes, name, nbytes);
    folder->names_nbytes += nbytes;
    folder->sizes[folder->count++] = size;
    return FIO_OK;
}

static fio_status read_entries(DIR *stream, fio_folder *folder)
{
    size_t capacity = 0;
    for (struct dirent *entry; errno = 0, (entry = readdir(stream));) {
        const char *name = entry->d_name;
        struct stat info = {.st_mode = S_IFDIR};
        if (!strcmp(name, ".") || !strcmp(name, ".."))
            continue;
        if (entry->d_type != DT_DIR && fstatat(dirfd(stream), name, &info, 0) != 0) {
            int error = errno;
            if (fstatat(dirfd(stream), name, &info, AT_SYMLINK_NOFOLLOW) == 0
                && S_ISLNK(info.st_mode))
                TRY(append(folder, &capacity, name, -2));
            else if ((errno = error) != ENOENT) /* Otherwise it has gone since it was listed. */
                return FIO_OS_ERROR;
            continue;
        }
        if (S_ISDIR(info.st_mode) || S_ISREG(info.st_mode))
            TRY(append(folder, &capacity, name, S_ISDIR(info.st_mode) ? -1 : info.st_size));
    }
    return errno ? FIO_OS_ERROR : FIO_OK;
}

fio_status fio_folder_list(fio_folder *folder, const char *path)
{
    *folder = (fio_folder){0};
    DIR *stream = opendir(path);
    if (!stream)
        return FIO_OS_ERROR;
    fio_status status = read_entries(stream, folder);
    int error = errno;
    closedir(stream);
    errno = error;
    return status;
}

void fio_folder_free(fio_folder *folder)
{
    free(folder->names);
    free(folder->sizes);
    *folder = (fio_folder){0};
}
