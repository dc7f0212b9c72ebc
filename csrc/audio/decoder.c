/*
 * The decoder of audio. A clip's container gives its length, the row's segment and crop are chosen
 * from that, and only those samples are decoded, mixed down, resampled and made into features.
 */
#include "audio.h"

#include <inttypes.h>
#include <math.h>

#define OVERRUN_SECONDS 0.05 /* past a clip's end, which rounded times in a manifest may reach */
#define FILTER_SAMPLES 192   /* that soxr looks to each side, at the lower of its two rates */

static fio_reading reading_of(const fio_job *job, fio_scratch *scratch)
{
    const fio_audio *options = job->request->recipe->outputs[job->output].decoding->options;
    return (fio_reading){job, options, job->note, scratch, fio_job_nbytes(job), NULL, 0, 0};
}

static double seconds_of(const fio_clip *clip) { return (double)clip->n_samples / clip->rate; }

/* The output itself is built only after the plan, so its field is converted here too. */
static fio_status read_seconds(fio_reading *reading, uint32_t after, double *seconds)
{
    size_t output = reading->job->output + after;
    const fio_row *row = &reading->job->request->rows[reading->job->row];
    const fio_input *input = row->bindings[output].input;
    uint64_t nbytes = input->item_nbytes;
    uint8_t item[sizeof *seconds];
    const uint8_t *data;
    if (fio_input_span(row, output)->nbytes != nbytes || nbytes > sizeof item)
        return REJECT(reading, FIO_CLIP_MISFIT, "its start or duration is not one number");
    TRY(fio_job_read(reading->job, output, 0, nbytes, &reading->scratch[FIO_MADE_BYTES], &data));
    for (uint64_t k = 0; k < nbytes && k < sizeof item; k++)
        item[k] = data[input->conversion.swap_nbytes ? nbytes - 1 - k : k];
    if (input->conversion.convert)
        fio_active.convert(&input->conversion, (uint8_t *)seconds, item, 1);
    else
        memcpy(seconds, item, sizeof *seconds);
    return FIO_OK;
}

static fio_status choose_segment(fio_reading *reading)
{
    const fio_audio *options = reading->options;
    fio_clip *clip = reading->clip;
    double start = 0, duration = 0, seconds = seconds_of(clip);
    if (options->start_after)
        TRY(read_seconds(reading, options->start_after, &start));
    if (options->duration_after)
        TRY(read_seconds(reading, options->duration_after, &duration));
    else
        duration = seconds - start;
    clip->count = 0;
    if (start >= 0 && duration > 0 && start + duration <= seconds + OVERRUN_SECONDS) {
        double total = fmax(floor((double)clip->n_samples * options->rate / clip->rate + 0.5), 1);
        total = fmin(total, 0x1p61);
        double first = fmin(rint(start * options->rate), total);
        double count = options->duration_after ? rint(duration * options->rate) : total;
        clip->first = (int64_t)first;
        clip->count = (int64_t)fmin(count, total - first);
    }
    if (clip->count > 0)
        return FIO_OK;
    return REJECT(reading, FIO_CLIP_DAMAGED,
                  "a clip of %g seconds has no segment from %g to %g seconds", seconds, start,
                  start + duration);
}

static fio_status choose_crop(fio_reading *reading)
{
    const fio_audio *options = reading->options;
    fio_clip *clip = reading->clip;
    int64_t spare = clip->count - options->n_samples;
    if (!options->n_samples || spare <= 0)
        return FIO_OK;
    if (options->crop == FIO_KEEP_ALL)
        return REJECT(reading, FIO_CLIP_MISFIT,
                      "it lasts %.9g seconds, more than seconds=%g; crop='start', 'center' or"
                      " 'random' would cut it",
                      (double)clip->count / options->rate,
                      (double)options->n_samples / options->rate);
    if (options->crop == FIO_KEEP_CENTER)
        clip->first += spare / 2;
    if (options->crop == FIO_KEEP_RANDOM) {
        const uint64_t *seeds = reading->job->request->seeds;
        uint64_t state = (seeds ? seeds[reading->job->row] : 0) ^ options->stream;
        clip->first += (int64_t)(fio_next_random(&state) % (uint64_t)(spare + 1));
    }
    clip->count = options->n_samples;
    return FIO_OK;
}

static fio_status choose_samples(fio_reading *reading)
{
    const fio_audio *options = reading->options;
    fio_clip *clip = reading->clip;
    TRY(fio_parse_clip(reading));
    if (options->channel >= clip->n_channels)
        return REJECT(reading, FIO_CLIP_MISFIT,
                      "it has no channel=%" PRId64 ", since its last is %u; channel='mean'"
                      " takes any clip",
                      options->channel, clip->n_channels - 1);
    TRY(choose_segment(reading));
    TRY(choose_crop(reading));
    double most = (double)clip->count * fmax(1, (double)clip->rate / options->rate);
    if (most > (double)options->limits.samples)
        return REJECT(reading, FIO_CLIP_PAST_SAMPLES, "a clip of %.0f samples", most);
    return FIO_OK;
}

static fio_status measure(fio_job *job, fio_scratch scratch[FIO_N_SCRATCH])
{
    fio_reading reading = reading_of(job, scratch);
    const fio_audio *options = reading.options;
    fio_status status = choose_samples(&reading);
    job->length = status == FIO_OK ? reading.clip->count : 0;
    if (options->bank.n_mels) {
        job->length = (job->length + FIO_MEL_HOP - 1) / FIO_MEL_HOP;
        if (options->n_samples)
            job->length = min_i64(job->length, options->n_samples / FIO_MEL_HOP);
    }
    return status == FIO_DECLINED ? FIO_OK : status;
}

static int64_t greatest_divisor(int64_t a, int64_t b) { return b ? greatest_divisor(b, a % b) : a; }

static fio_status read_samples(fio_reading *reading, float *out)
{
    const fio_clip *clip = reading->clip;
    int64_t from = clip->rate, to = reading->options->rate;
    if (from == to)
        return clip->read(reading, clip->first, clip->first + clip->count, out);
    /* Only at the start of a period does a sample of one rate fall on a sample of the other. */
    int64_t margin = FILTER_SAMPLES * max_i64(from, to) / from, n = greatest_divisor(from, to);
    int64_t n_periods = max_i64(clip->first - margin, 0) / (to / n);
    int64_t first = n_periods * (from / n), skip = clip->first - n_periods * (to / n);
    double wanted = ceil((double)(skip + clip->count + margin) * (double)from / (double)to);
    int64_t count = min_i64((int64_t)wanted, clip->n_samples - first);
    float *stored =
        (float *)fio_reserve(&reading->scratch[FIO_STORED_SAMPLES], (size_t)count * sizeof *stored);
    if (!stored)
        return FIO_NO_MEMORY;
    TRY(clip->read(reading, first, first + count, stored));
    return fio_resample(reading, stored, count, skip, clip->count, out);
}

static fio_status decode(fio_job *job, fio_scratch scratch[FIO_N_SCRATCH])
{
    fio_reading reading = reading_of(job, scratch);
    const fio_audio *options = reading.options;
    const fio_clip *clip = reading.clip;
    float *row = fio_job_row(job, job->output, FIO_VALUES);
    int64_t *first = fio_job_row(job, job->output, FIO_CROPS);
    if (clip->verdict.state != FIO_CLIP_SOUND)
        return FIO_DECLINED;
    if (first)
        *first = clip->first;
    if (!options->bank.n_mels)
        return read_samples(&reading, row);
    float *samples = fio_buffer_acquire((size_t)clip->count * sizeof *samples);
    fio_status status = samples ? read_samples(&reading, samples) : FIO_NO_MEMORY;
    if (status == FIO_OK)
        fio_log_mel(&options->bank, samples, clip->count, options->n_samples,
                    job->request->results[job->output].dims[1], row);
    fio_buffer_release(samples);
    return status;
}

static fio_status decode_duration(fio_job *job, fio_scratch scratch[FIO_N_SCRATCH])
{
    fio_reading reading = reading_of(job, scratch);
    TRY(fio_parse_clip(&reading));
    *(double *)fio_job_row(job, job->output, FIO_VALUES) = seconds_of(reading.clip);
    return FIO_OK;
}

const fio_decoder fio_audio_decoder = {measure, decode, sizeof(fio_clip), true};
const fio_decoder fio_duration_decoder = {NULL, decode_duration, sizeof(fio_clip), true};
