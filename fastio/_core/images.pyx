"""The core's decoders of images and of masks."""

cimport cython
cimport numpy as cnp
from fastio._core.libfastio cimport *
from fastio._core.decoders cimport Decoder, Job

import numpy as np

from fastio._base.failures import place
from fastio._base.limits import IMAGE_BYTES, IMAGE_PIXELS, IMAGE_SCANS

cdef dict _CROPS = {
    None: FIO_CROP_NONE, "center": FIO_CROP_CENTER, "random": FIO_CROP_RANDOM, "pad": FIO_CROP_PAD,
}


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


@cython.final
cdef class Isal:
    """An ISA-L that is loaded already."""

    cdef fio_isal c

    def __cinit__(self, address_of: Callable[[str], int]):
        for k in range(FIO_N_ISAL_FUNCTIONS):
            self.c.functions[k] = <void *><size_t>address_of(fio_isal_names[k].decode())

    def inflate(self, bytes data not None, size_t nbytes) -> bytes | None:
        """None unless it is a sound zlib stream of so many bytes."""
        cdef bytes out = PyBytes_FromStringAndSize(NULL, nbytes)
        if fio_isal_inflate(&self.c, bytes_at(data), len(data), bytes_at(out), nbytes):
            return out


def jitter_planes(dict jitter not None, uint64_t seed, cnp.ndarray planes not None) -> None:
    """Changes a CHW image in place. `jitter` has the fields of fio_jitter."""
    cdef fio_jitter c = jitter
    if not (cnp.PyArray_ISCARRAY(planes) and planes.descr == UINT8 and len(planes) == 3):
        raise ValueError("expected three planes of uint8")
    fio_jitter_planes(&c, seed, <uint8_t *>cnp.PyArray_DATA(planes), planes.size // 3)


def parse_jpeg(bytes data not None) -> dict[str, int] | None:
    """The fields of fio_jpeg, or None if it does not start as a JPEG."""
    cdef fio_jpeg jpeg
    return jpeg if fio_parse_jpeg(bytes_at(data), len(data), &jpeg) else None


def image_limits() -> dict[str, int]:
    """The fields of fio_image_limits. It is quicker than a look into os.environ."""
    return fio_image_limits(limit_of(IMAGE_PIXELS), limit_of(IMAGE_BYTES), limit_of(IMAGE_SCANS))


cdef class CroppingDecoder(Decoder):
    """What images and masks share. `leader` is the decoder of the output whose crop it takes."""

    cdef fio_mask mask  # of which an image's decoder uses only `image`
    cdef list owners

    def __init__(self, dims: Sequence[int], size: Sequence[int], CroppingDecoder leader=None):
        Decoder.__init__(self, dims, (np.int32, 5))
        cdef fio_image *image = &self.mask.image
        image.height, image.width = size
        image.limits, image.owner = image_limits(), <void *>self
        if leader is not None:
            image.like, image.exif = &leader.mask.image, leader.mask.image.exif
        self.c.options, self.owners = &self.mask, [leader]

    def misfit(self, Job job not None, geometry: Sequence[int]) -> list[int] | None:
        """The `sides` of fio_fits_leaders, unless a width, a height and an orientation fit."""
        cdef int32_t[4] sides
        return None if fio_fits_leaders(job.c, geometry_of(geometry), sides) else sides

    def sharers(self, Job job not None) -> dict[int, Any]:
        """The decoder of each of the job's outputs, by that output's number."""
        cdef const fio_recipe *recipe = job.c.request.recipe
        cdef size_t k = job.c.output
        found = {}
        while k < recipe.n_outputs:
            found[k] = <object>(<fio_image *>recipe.outputs[k].decoding.options).owner
            k = fio_job_next(job.c, k)
        return found


cdef fio_geometry geometry_of(geometry) except *:
    width, height, orientation = geometry
    if width < 1 or height < 1:
        raise RuntimeError(f"no image is {width} x {height}")
    return fio_geometry(width, height, orientation)


cdef int check_drawn(fio_status status) except -1:
    if status != FIO_OK:
        raise MemoryError()
    return 0


cdef class ImageDecoder(CroppingDecoder):
    """The arguments are a DecodeImage, and the other fields of fio_image. `is_apart` says that its
    leader has another field, and `is_frame` that its row is only a fio_frame.
    """

    def __init__(self, rule: Any, uint64_t stream, bytes levels not None, library: Libjpeg | None,
                 leader: ImageDecoder | None, jitters: Sequence[dict[str, Any]], bint is_staged,
                 bint is_apart, bint is_frame):
        cdef fio_image *image = &self.mask.image
        image.crop, image.fraction = _CROPS[rule.crop], rule.crop_fraction
        image.scale, image.ratio = rule.scale, rule.ratio
        image.flip, image.exif, image.planar = rule.flip, rule.exif, rule.layout == "CHW"
        mean, std = rule.mean or [0] * 3, rule.std or [1] * 3
        image.mean, image.std = mean, std
        image.stream, image.levels, image.is_staged = stream, bytes_at(levels), is_staged
        image.library = NULL if library is None else &(<Libjpeg?>library).c
        dims = (3, *rule.size) if image.planar else (*rule.size, 3)
        CroppingDecoder.__init__(
            self, [sizeof(fio_frame) // sizeof(double)] if is_frame else dims, rule.size, leader)
        cdef fio_jitter *own = <fio_jitter *>zeroed(self.owners, len(jitters) * sizeof(fio_jitter))
        for k, jitter in enumerate(jitters):
            own[k] = jitter
        image.jitters, image.n_jitters = own, len(jitters)
        self.c.decoder = &fio_follower_decoder if is_apart else &fio_image_decoder
        self.owners += [levels, library]

    def is_drawn(self, Job job not None) -> bool:
        """Whether the core declined it only for the steps that are left."""
        return (<fio_image_note *>job.c.note).geometry.width > 0

    def draw(self, Job job not None, bytes pixels not None, geometry: Sequence[int]) -> None:
        """Fills in the job's rows from its whole image, of four bytes a pixel."""
        cdef fio_geometry sides = geometry_of(geometry)
        if len(pixels) != 4 * <int64_t>sides.width * sides.height:
            raise RuntimeError(f"{len(pixels):,} bytes are no image of {geometry}")
        cdef const uint8_t *data = bytes_at(pixels)
        with nogil:
            status = fio_draw_image(job.c, data, sides)
        check_drawn(status)

    def inner_shape(self, Job job not None, size_t output) -> tuple[int, int, int]:
        """That of the HWC pixels in an output's row, without a letterbox. A blank row has none."""
        left, top, right, bottom = fio_frame_of(job.c, output).inner
        return int(bottom - top), int(right - left), 3

    def staged(self, Job job not None, size_t output) -> NDArray[np.uint8]:
        cdef cnp.ndarray pixels = np.empty(self.inner_shape(job, output), UINT8)
        memcpy(cnp.PyArray_DATA(pixels), fio_job_row(job.c, output, FIO_VALUES), pixels.size)
        return pixels

    def store(self, Job job not None, size_t output, pixels: NDArray[np.uint8]) -> None:
        cdef cnp.ndarray own = np.ascontiguousarray(pixels, UINT8).reshape(
            self.inner_shape(job, output))
        cdef const uint8_t *data = <uint8_t *>cnp.PyArray_DATA(own)
        with nogil:
            status = fio_store_image(job.c, output, data)
        check_drawn(status)

    def step_seed(self, Job job not None, size_t output, size_t step) -> int:
        return fio_step_seed(job.c, output, step)

    def where(self, Job job not None) -> str:
        f = job.request.c.rows[job.c.row].bindings[job.c.output].field
        return place(*job.request.stored_place(job.c.row, f))


cdef class MaskDecoder(CroppingDecoder):
    def __init__(self, size: Sequence[int], leader: ImageDecoder, fill: int, most: int,
                 library: Isal | None):
        CroppingDecoder.__init__(self, size, size, leader)
        self.mask.fill, self.mask.most = fill % 2**64, most
        self.mask.library = NULL if library is None else &(<Isal?>library).c
        self.c.decoder = &fio_mask_decoder
        self.owners.append(library)

    def draw(self, Job job not None, size_t output, cnp.ndarray values not None,
             int orientation) -> None:
        """Fills in one output's row from the whole mask, which has that output's dtype."""
        if not (cnp.PyArray_ISCARRAY_RO(values) and values.ndim == 2
                and values.itemsize == job.c.request.recipe.outputs[output].item_nbytes):
            raise RuntimeError("expected a C-order mask of the output's dtype")
        cdef fio_geometry geometry = geometry_of((values.shape[1], values.shape[0], orientation))
        cdef const uint8_t *data = <uint8_t *>cnp.PyArray_DATA(values)
        with nogil:
            status = fio_draw_mask(job.c, output, data, geometry)
        check_drawn(status)
