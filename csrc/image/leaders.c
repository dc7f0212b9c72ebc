/*
 * Outputs that take the crop and the flip of another, their leader.
 *
 * A crop depends only on the leader's options, the row's seed and the size of the leader's image.
 * So a follower reads that size from the note of the leader's job, and draws the crop again.
 */
#include "image.h"

/* The job in this row whose image decides an output's crop. */
static const fio_job *leader_of(const fio_job *job, size_t output)
{
    const fio_image *like = fio_image_of(job, output)->like;
    for (size_t k = 0; like && k < output; k++) {
        const fio_decoding *decoding = fio_output_of(job, k)->decoding;
        if (decoding && decoding->decoder == &fio_image_decoder && !fio_image_of(job, k)->like
            && fio_image_of(job, k)->stream == like->stream)
            return &fio_jobs_of(job->request, k)[job->row];
    }
    return job;
}

/* Of that image. Its sides are 0 unless it is the job's own, or has been drawn. */
static fio_turn leaders_turn(const fio_job *job, size_t output, fio_geometry geometry)
{
    const fio_job *leader = leader_of(job, output);
    if (leader != job)
        geometry = ((const fio_image_note *)leader->note)->geometry;
    return fio_turn_of(fio_image_of(job, output), geometry);
}

/* Scaling an image and rounding its sides, in any direction, leaves a skew of at most its longer
 * side. */
static bool have_one_shape(fio_turn one, fio_turn other)
{
    int64_t skew = llabs((int64_t)one.width * other.height - (int64_t)one.height * other.width);
    return skew <= one.width || skew <= one.height || skew <= other.width || skew <= other.height;
}

bool fio_fits_leaders(const fio_job *job, fio_geometry geometry, int32_t sides[4])
{
    FOR_OUTPUTS(k, job) {
        fio_turn own = fio_turn_of(fio_image_of(job, k), geometry);
        fio_turn theirs = leaders_turn(job, k, geometry);
        if (!have_one_shape(own, theirs)) {
            memcpy(sides, (int32_t[]){own.width, own.height, theirs.width, theirs.height},
                   4 * sizeof *sides);
            return false;
        }
    }
    return true;
}

fio_status fio_await_leaders(const fio_job *job, fio_geometry geometry)
{
    /* A leader's job has run before this one, so it is waiting only if it lacks bytes. */
    FOR_OUTPUTS(k, job)
        if (!leaders_turn(job, k, geometry).width)
            return leader_of(job, k)->state == FIO_JOB_WAITING ? FIO_NEEDS_BYTES : FIO_DECLINED;
    int32_t sides[4];
    return fio_fits_leaders(job, geometry, sides) ? FIO_OK : FIO_DECLINED;
}

fio_cut fio_cut_of(const fio_job *job, size_t output, fio_geometry geometry)
{
    fio_turn turn = leaders_turn(job, output, geometry);
    if (!turn.width)
        return (fio_cut){0};
    return fio_choose_cut(fio_image_of(job, output), turn.width, turn.height, fio_seed_of(job));
}
