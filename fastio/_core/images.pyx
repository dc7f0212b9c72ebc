"""The core's decoder of images."""

cimport cython
cimport numpy as cnp
from fastio._core.libfastio cimport *
from fastio._core.decoders cimport Decoder, Job

import numpy as np

from fastio._base.limits import IMAGE_BYTES, IMAGE_PIXELS, IMAGE_SCANS

cdef dict _CROPS = {None: FIO_CROP_NONE, "center": FIO_CROP_CENTER, "random": FIO_CROP_RANDOM}


@cython.final
cdef class Libjpeg:
    """A libjpeg-turbo that is loaded already. Raises OSError if the core can't use it."""

    cdef fio_libjpeg c

    def __cinit__(self, address_of: Callable[[str], int]):
        for k in range(FIO_N_LIBJPEG_FUNCTIONS):
            self.c.functions[k] = <void *><size_t>address_of(fio_libjpeg_names[k].decode())
        if not fio_libjpeg_init(&self.c):
            raise OSError("its binary interface is not a known one")

    def decode(self, bytes data not None,
               box: tuple[int, int, int, int]) -> NDArray[np.uint8] | None:
        """The box's pixels, of four bytes each, or None if the core would not take this JPEG."""
        left, top, right, bottom = box
        cdef cnp.ndarray out = np.empty((bottom - top, right - left, 4), UINT8)
        if fio_libjpeg_decode(&self.c, bytes_at(data), len(data),
                              fio_box(left, top, right, bottom, 0),
                              <uint8_t *>cnp.PyArray_DATA(out)):
            return out


def parse_jpeg(bytes data not None) -> dict[str, int] | None:
    """The fields of fio_jpeg, or None if it does not start as a JPEG."""
    cdef fio_jpeg jpeg
    return jpeg if fio_parse_jpeg(bytes_at(data), len(data), &jpeg) else None


def image_limits() -> dict[str, int]:
    """The fields of fio_image_limits. It is quicker than a look into os.environ."""
    return fio_image_limits(limit_of(IMAGE_PIXELS), limit_of(IMAGE_BYTES), limit_of(IMAGE_SCANS))


cdef class ImageDecoder(Decoder):
    """The arguments are a DecodeImage, and the other fields of fio_image."""

    cdef fio_image image
    cdef tuple owners

    def __init__(self, rule: Any, uint64_t stream, bytes levels not None, library: Libjpeg | None):
        cdef fio_image *image = &self.image
        image.height, image.width = rule.size
        image.crop, image.fraction = _CROPS[rule.crop], rule.crop_fraction
        image.scale, image.ratio = rule.scale, rule.ratio
        image.flip, image.exif, image.planar = rule.flip, rule.exif, rule.layout == "CHW"
        mean, std = rule.mean or [0] * 3, rule.std or [1] * 3
        image.mean, image.std = mean, std
        image.stream, image.levels = stream, bytes_at(levels)
        image.library = NULL if library is None else &(<Libjpeg?>library).c
        image.limits = image_limits()
        Decoder.__init__(self, (3, *rule.size) if image.planar else (*rule.size, 3), (np.int32, 5))
        self.c.decoder, self.c.options, self.owners = &fio_image_decoder, image, (levels, library)

    def draw(self, Job job not None, bytes pixels not None, int32_t width, int32_t height,
             int32_t orientation) -> None:
        """Fills in the job's rows from its whole image, of four bytes a pixel."""
        if width < 1 or height < 1 or len(pixels) != 4 * <int64_t>width * height:
            raise RuntimeError(f"{len(pixels):,} bytes are no image of {width} x {height}")
        cdef const uint8_t *data = bytes_at(pixels)
        with nogil:
            status = fio_draw_image(job.c, data, fio_geometry(width, height, orientation))
        if status != FIO_OK:
            raise MemoryError()
