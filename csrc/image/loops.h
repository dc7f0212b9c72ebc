/* Loops that the compiler turns into vector code. Each instruction set includes them once, with
 * TARGET defined. */

/* It divides, since a multiply-add would be fused on some processors only. */
TARGET static void normalize(float *restrict out, const uint8_t *restrict bytes, const float *means,
                             const float *stds, size_t count)
{
    for (size_t i = 0; i < count; i++)
        out[i] = ((float)bytes[i] / 255 - means[i]) / stds[i];
}

/* The rest keep to 16 bits, so that a vector holds twice as many values as it would of 32. */
TARGET FIO_INLINE int16_t least(int16_t a, int16_t b) { return a < b ? a : b; }
TARGET FIO_INLINE int16_t most(int16_t a, int16_t b) { return a > b ? a : b; }

/* Pillow's (19595 red + 38470 green + 7471 blue + 32768) / 65536, by the weights' two bytes. */
TARGET FIO_INLINE int16_t grey_of(uint8_t red, uint8_t green, uint8_t blue)
{
    uint16_t high = (uint16_t)(76 * red + 150 * green + 29 * blue + 128);
    uint16_t low = (uint16_t)(139 * red + 70 * green + 47 * blue);
    return (int16_t)((uint16_t)(high + (low >> 8)) >> 8);
}

/* Rounded down, as Pillow's blends are. */
TARGET FIO_INLINE uint8_t blended(uint8_t value, int16_t base, fio_factor factor)
{
    int16_t away = (int16_t)(value - base), part = (int16_t)(away * factor.part >> 16);
    return (uint8_t)least(most((int16_t)(base + away * factor.whole + part), 0), 255);
}

TARGET static void blend_with_level(uint8_t *planes, size_t count, fio_factor factor, uint8_t level)
{
    for (size_t i = 0; i < 3 * count; i++)
        planes[i] = blended(planes[i], level, factor);
}

TARGET static void blend_with_greys(uint8_t *planes, size_t count, fio_factor factor)
{
    uint8_t *restrict reds = planes, *restrict greens = reds + count,
                      *restrict blues = greens + count;
    for (size_t i = 0; i < count; i++) {
        uint8_t red = reds[i], green = greens[i], blue = blues[i];
        int16_t grey = grey_of(red, green, blue);
        reds[i] = blended(red, grey, factor);
        greens[i] = blended(green, grey, factor);
        blues[i] = blended(blue, grey, factor);
    }
}

TARGET static uint64_t sum_greys(const uint8_t *planes, size_t count)
{
    uint64_t total = 0;
    for (size_t start = 0; start < count; start += 256) { /* as many as 16 bits can sum */
        uint16_t sum = 0;
        for (size_t i = start, stop = min_u64(start + 256, count); i < stop; i++)
            sum = (uint16_t)(sum + grey_of(planes[i], planes[count + i], planes[2 * count + i]));
        total += sum;
    }
    return total;
}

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
        uint32_t pixel = (uint32_t)(planes[i] | planes[plane_nbytes + i] << 8
                                    | planes[2 * plane_nbytes + i] << 16);
        memcpy(pixels + sizeof pixel * i, &pixel, sizeof pixel);
    }
}
