/* Reading files both ways, while they are cut, replaced, or too many to keep open. */
#include "check.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static uint8_t content[20000];
static _Thread_local bool stingy;

/* Stands in for the C library's, so that reads can be made short and interrupted. */
ssize_t pread(int fd, void *out, size_t nbytes, off_t offset)
{
    if (stingy && random_u64() % 2) {
        errno = EINTR;
        return -1;
    }
    return syscall(SYS_pread64, fd, out, stingy ? min_u64(nbytes, 700) : nbytes, offset);
}

static void ranges_are_read_exactly_or_refused(fio_io io)
{
    uint8_t out[sizeof content];
    fio_file file;
    CHECK(fio_file_open(&file, scratch_file(content, sizeof content), io, false) == FIO_OK);
    CHECK((file.map != NULL) == (io == FIO_IO_MMAP));
    stingy = true;
    CHECK(fio_file_read(&file, 3, sizeof content - 3, out) == FIO_OK);
    stingy = false;
    CHECK(!memcmp(out, content + 3, sizeof content - 3));
    CHECK(fio_file_read(&file, sizeof content, 0, out) == FIO_OK);
    CHECK(fio_file_read(&file, sizeof content, 1, out) == FIO_OUT_OF_BOUNDS);
    CHECK(fio_file_read(&file, 2, UINT64_MAX, out) == FIO_OUT_OF_BOUNDS);
    fio_file_close(&file);
    CHECK(fio_file_open(&file, "/no/such/file", io, false) == FIO_OS_ERROR && errno == ENOENT);
}

static void offsets_have_64_bits(fio_io io)
{
    const char *path = scratch_file("", 0);
    off_t far = (5ll << 30) + 1;
    int fd = open(path, O_WRONLY);
    CHECK(pwrite(fd, "far", 3, far) == 3 && close(fd) == 0);
    fio_file file;
    char out[3];
    CHECK(fio_file_open(&file, path, io, false) == FIO_OK);
    CHECK(fio_file_read(&file, (uint64_t)far, 3, out) == FIO_OK && !memcmp(out, "far", 3));
    fio_file_close(&file);
}

static void a_file_that_shrinks_gives_a_status(fio_io io, off_t size)
{
    const char *path = scratch_file(content, sizeof content);
    uint8_t out[100];
    fio_file file;
    CHECK(fio_file_open(&file, path, io, false) == FIO_OK && truncate(path, size) == 0);
    CHECK(fio_file_read(&file, sizeof content - 100, 100, out) == FIO_SHRUNK);
    fio_file_close(&file);
}

static void more_files_than_descriptors_are_reopened_and_recognised(void)
{
    enum { COUNT = 100 };
    static fio_file files[COUNT];
    const char *paths[COUNT];
    struct rlimit before;
    getrlimit(RLIMIT_NOFILE, &before);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){32, before.rlim_max}) == 0);
    for (int i = 0; i < COUNT; i++) {
        paths[i] = scratch_file(content + i, 10);
        CHECK(fio_file_open(&files[i], paths[i], FIO_IO_PREAD, false) == FIO_OK);
    }
    uint8_t out[10];
    for (int i = 0; i < COUNT; i++)
        CHECK(fio_file_read(&files[i], 0, 10, out) == FIO_OK && !memcmp(out, content + i, 10));
    CHECK(rename(paths[21], paths[20]) == 0);
    CHECK(fio_file_read(&files[20], 0, 10, out) == FIO_REPLACED);
    for (int i = 0; i < COUNT; i++)
        fio_file_close(&files[i]);
    setrlimit(RLIMIT_NOFILE, &before);
}

static void a_watched_file_is_known_by_its_sample(fio_io io)
{
    const char *path = scratch_file(content, sizeof content);
    fio_file file;
    uint8_t out[10], other = (uint8_t)~content[100];
    CHECK(fio_file_open(&file, path, io, false) == FIO_OK);
    CHECK(fio_file_watch(&file, 0, sizeof content + 1) == FIO_OUT_OF_BOUNDS);
    CHECK(fio_file_watch(&file, 8, sizeof content) == FIO_OK);
    CHECK(file.sample == fio_crc32c(0, content + 8, sizeof content - 8));
    int fd = open(path, O_WRONLY);
    CHECK(pwrite(fd, "unseen", 6, 0) == 6);
    CHECK(futimens(fd, (struct timespec[]){{1, 0}, {1, 0}}) == 0);
    file.due_ns = 0;
    CHECK(fio_file_read(&file, 50, 10, out) == FIO_OK);
    CHECK(pwrite(fd, &other, 1, 100) == 1 && close(fd) == 0);
    file.due_ns = 0;
    for (int k = 0; k < 2; k++)
        CHECK(fio_file_read(&file, 50, 10, out) == FIO_REPLACED);
    fio_file_close(&file);
}

static uint8_t *put_masked_crc(uint8_t *data, size_t nbytes)
{
    uint32_t crc = fio_crc32c(0, data, nbytes), masked = (crc >> 15 | crc << 17) + 0xA282EAD8u;
    return (uint8_t *)memcpy(data + nbytes, &masked, 4) + 4;
}

static void tfrecord_frames_are_listed_until_one_is_cut(fio_io io)
{
    uint8_t image[200], *end = image;
    for (uint64_t nbytes = 0; nbytes < 3; nbytes++) {
        end = put_masked_crc(memcpy(end, &nbytes, 8), 8);
        end = put_masked_crc(memcpy(end, content, nbytes), nbytes);
    }
    for (size_t cut = 0; cut < 2; cut++) {
        fio_file file;
        int64_t offsets[4], sizes[4];
        uint32_t checksums[4];
        uint64_t position = 0;
        size_t count;
        CHECK(fio_file_open(&file, scratch_file(image, end - image - cut), io, false) == FIO_OK);
        CHECK(fio_scan_tfrecord(&file, &position, 4, offsets, sizes, checksums, &count)
              == (cut ? FIO_OUT_OF_BOUNDS : FIO_OK));
        CHECK(count == 3 - cut && offsets[1] == 28 && sizes[1] == 1);
        CHECK(checksums[1] == fio_crc32c(0, content, 1));
        fio_file_close(&file);
    }
}

void test_files(void)
{
    random_bytes(content, sizeof content);
    content[sizeof content - 1] = 1;
    for (fio_io io = FIO_IO_MMAP; io <= FIO_IO_PREAD; io++) {
        ranges_are_read_exactly_or_refused(io);
        offsets_have_64_bits(io);
        a_watched_file_is_known_by_its_sample(io);
        a_file_that_shrinks_gives_a_status(io, 10);
        a_file_that_shrinks_gives_a_status(io, sizeof content - 1); /* raises no signal */
        tfrecord_frames_are_listed_until_one_is_cut(io);
    }
    more_files_than_descriptors_are_reopened_and_recognised();
}
