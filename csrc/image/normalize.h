/* A loop that the compiler turns into vector code. Each instruction set includes it once, with
 * TARGET defined. It divides, since a multiply-add would be fused on some processors only. */

TARGET static void normalize(float *restrict out, const uint8_t *restrict bytes, const float *means,
                             const float *stds, size_t count)
{
    for (size_t i = 0; i < count; i++)
        out[i] = ((float)bytes[i] / 255 - means[i]) / stds[i];
}
