"""The core's decoders of audio."""

cimport numpy as cnp
from libc.string cimport strlen
from fastio._core.libfastio cimport *
from fastio._core.decoders cimport Decoder, Job

from fastio._base.failures import bad_record, place
from fastio._base.limits import AUDIO_CHANNELS, AUDIO_RATE, AUDIO_SAMPLES
from fastio.errors import CorruptDataError, FormatError

cdef dict _CROPS = {
    None: FIO_KEEP_ALL, "start": FIO_KEEP_START, "center": FIO_KEEP_CENTER,
    "random": FIO_KEEP_RANDOM,
}
cdef dict _LIMITS = {
    FIO_CLIP_PAST_SAMPLES: AUDIO_SAMPLES, FIO_CLIP_PAST_CHANNELS: AUDIO_CHANNELS,
    FIO_CLIP_PAST_RATE: AUDIO_RATE,
}


def audio_limits() -> tuple[int, int, int]:
    """The fields of fio_audio_limits. It is quicker than a look into os.environ."""
    return limit_of(AUDIO_SAMPLES), limit_of(AUDIO_CHANNELS), limit_of(AUDIO_RATE)


def audio_function_names() -> list[str]:
    return [fio_audio_function_names[k].decode() for k in range(FIO_N_AUDIO_FUNCTIONS)]


cdef class DurationDecoder(Decoder):
    """A row is a clip's seconds. `addresses` are those of `audio_function_names`."""

    cdef fio_audio audio

    def __init__(self, addresses: Sequence[int]):
        Decoder.__init__(self, (1,))
        for k in range(FIO_N_AUDIO_FUNCTIONS):
            self.audio.functions[k] = <void *><size_t>addresses[k]
        self.audio.limits.samples, self.audio.limits.channels, self.audio.limits.rate = (
            audio_limits())
        # A table of its own, so that it shares no job with another output.
        self.declining, self.c.options = fio_duration_decoder, &self.audio

    def decode(self, Job job not None) -> None:
        """The core declines only a clip that it has judged."""
        cdef fio_verdict *verdict = <fio_verdict *>job.c.note
        cause = PyUnicode_DecodeUTF8(verdict.cause, strlen(verdict.cause), NULL)
        if verdict.state == FIO_CLIP_MISFIT:
            field = job.request.c.rows[job.c.row].bindings[job.c.output].field
            raise ValueError(f"{place(*job.request.stored_place(job.c.row, field))}: {cause}")
        if verdict.state in _LIMITS:
            cause = _LIMITS[verdict.state].refusal(cause)
        kind = FormatError if verdict.state == FIO_CLIP_UNSUPPORTED else CorruptDataError
        raise bad_record(kind(cause))


cdef class AudioDecoder(DurationDecoder):
    """A row is samples or features. `rule` is a DecodeAudio; the rest is as in fio_audio."""

    def __init__(self, addresses: Sequence[int], rule: Any, int64_t n_samples, uint64_t stream):
        DurationDecoder.__init__(self, addresses)
        cdef fio_audio *audio = &self.audio
        audio.rate, audio.n_samples, audio.stream = rule.rate, n_samples, stream
        audio.channel, audio.crop = -1 if rule.channel == "mean" else rule.channel, _CROPS[rule.crop]
        audio.start_after = rule.start is not None
        audio.duration_after = 0 if rule.duration is None else audio.start_after + 1
        self.c.dims[0] = self.c.dims[1] = -1
        if rule.features is not None:
            self.c.dims[0] = rule.features.mels
            fio_mel_bank_init(&audio.bank, rule.features.mels)
        self.declining = fio_audio_decoder
        self.declining.reads_parts = rule._reads_parts
