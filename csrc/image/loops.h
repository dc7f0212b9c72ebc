/* Loops that the compiler turns into vector code. Each instruction set includes them once, with
 * TARGET defined. */

/* It divides, since a multiply-add would be fused on some processors only. */
TARGET static void normalize(float *restrict out, const uint8_t *restrict bytes, const float *means,
                             const float *stds, size_t count)
{
    for (size_t i = 0; i < count; i++)
        out[i] = ((float)bytes[i] / 255 - means[i]) / stds[i];
}

/* Greys are weighed and rounded, and blends cut off, as Pillow's are. */
TARGET FIO_INLINE int32_t grey_of(int32_t red, int32_t green, int32_t blue)
{
    return (19595 * red + 38470 * green + 7471 * blue + 0x8000) >> 16;
}

TARGET FIO_INLINE uint8_t blended(int32_t value, int32_t factor, int32_t rest)
{
    value = (value * factor + rest) >> FIO_FACTOR_BITS;
    value = value > 0 ? value : 0;
    return (uint8_t)(value < 255 ? value : 255);
}

TARGET static void blend_with_level(uint8_t *planes, size_t count, int32_t factor, int32_t level)
{
    for (size_t i = 0; i < 3 * count; i++)
        planes[i] = blended(planes[i], factor, level * (FIO_ONE - factor));
}

TARGET static void blend_with_greys(uint8_t *planes, size_t count, int32_t factor)
{
    uint8_t *restrict reds = planes, *restrict greens = reds + count,
                      *restrict blues = greens + count;
    for (size_t i = 0; i < count; i++) {
        int32_t red = reds[i], green = greens[i], blue = blues[i];
        int32_t rest = grey_of(red, green, blue) * (FIO_ONE - factor);
        reds[i] = blended(red, factor, rest);
        greens[i] = blended(green, factor, rest);
        blues[i] = blended(blue, factor, rest);
    }
}

TARGET static uint64_t sum_greys(const uint8_t *planes, size_t count)
{
    uint64_t total = 0;
    for (size_t start = 0; start < count; start += 1 << 20) { /* as many as an int32 can sum */
        int32_t sum = 0;
        for (size_t i = start, stop = min_u64(start + (1 << 20), count); i < stop; i++)
            sum += grey_of(planes[i], planes[count + i], planes[2 * count + i]);
        total += (uint64_t)sum;
    }
    return total;
}

TARGET FIO_INLINE int16_t least(int16_t a, int16_t b) { return a < b ? a : b; }
TARGET FIO_INLINE int16_t most(int16_t a, int16_t b) { return a > b ? a : b; }

/* A colour is at `high` within one side of its own corner, and falls by `side` along the next. */
TARGET FIO_INLINE uint8_t level_at(int16_t place, int16_t corner, int16_t high, int16_t side)
{
    int16_t away = most((int16_t)(place - corner), (int16_t)(corner - place));
    away = least(away, (int16_t)(6 * side - away));
    return (uint8_t)(high - least(most((int16_t)(away - side), 0), side));
}

/* HSV's hue is a place on a hexagon whose side is the largest of the colours less the smallest.
 * Turning it keeps both of those, so it takes no division. */
TARGET static void turn_hues(uint8_t *planes, size_t count, uint16_t turn)
{
    uint8_t *restrict reds = planes, *restrict greens = reds + count,
                      *restrict blues = greens + count;
    for (size_t i = 0; i < count; i++) {
        int16_t red = reds[i], green = greens[i], blue = blues[i];
        int16_t high = most(red, most(green, blue));
        int16_t side = (int16_t)(high - least(red, least(green, blue))),
                round = (int16_t)(6 * side);
        int16_t near_green = (int16_t)(2 * side + blue - red);
        int16_t near_blue = (int16_t)(4 * side + red - green);
        int16_t place = high == red   ? (int16_t)(green - blue)
                      : high == green ? near_green
                                      : near_blue;
        uint16_t halves = (uint16_t)((uint32_t)(uint16_t)(2 * round) * turn >> 16);
        place = (int16_t)(place + ((uint16_t)(halves + 1) >> 1));
        place = (int16_t)(place + (place < 0 ? round : 0));
        place = (int16_t)(place - (place >= round ? round : 0));
        reds[i] = level_at(place, 0, high, side);
        greens[i] = level_at(place, (int16_t)(2 * side), high, side);
        blues[i] = level_at(place, (int16_t)(4 * side), high, side);
    }
}

TARGET static void from_planes(uint8_t *restrict pixels, const uint8_t *restrict planes,
                               size_t plane_nbytes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        pixels[4 * i] = planes[i];
        pixels[4 * i + 1] = planes[plane_nbytes + i];
        pixels[4 * i + 2] = planes[2 * plane_nbytes + i];
        pixels[4 * i + 3] = 0;
    }
}
