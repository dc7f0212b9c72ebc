/* Checksums, conversions and the shuffle, against definitions that take a bit or a value at a time.
 */
#include "check.h"

#include <math.h>

static uint32_t crc_by_bits(uint32_t crc, const uint8_t *data, size_t nbytes)
{
    crc = ~crc;
    for (size_t i = 0; i < nbytes; i++) {
        crc ^= data[i];
        for (int bit = 0; bit < 8; bit++)
            crc = (crc >> 1) ^ (crc & 1 ? 0x82F63B78u : 0);
    }
    return ~crc;
}

static void checksums_match_the_definition_at_every_size_and_alignment(void)
{
    CHECK(fio_crc32c(0, "123456789", 9) == 0xE3069283u);
    for (size_t k = 0; k < 1400; k++) {
        size_t nbytes = k < 1300 ? k : random_u64() % 40000, skew = random_u64() % 64;
        /* Exact allocations, so that a sanitizer sees any overrun. */
        uint8_t *in = malloc(skew + nbytes + !nbytes), *out = calloc(nbytes + 2, 1);
        random_bytes(in + skew, nbytes);
        uint32_t start = k % 2 ? (uint32_t)random_u64() : 0;
        uint32_t expected = crc_by_bits(start, in + skew, nbytes);
        CHECK(fio_crc32c(start, in + skew, nbytes) == expected);
        CHECK(~fio_active.copy_crc(~start, out + 1, in + skew, nbytes) == expected);
        CHECK(!memcmp(out + 1, in + skew, nbytes) && !out[0] && !out[nbytes + 1]);
        free(in);
        free(out);
    }
}

static const int widths[] = {1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8};

static int64_t integer_at(const uint8_t *data, fio_type type, size_t i)
{
    uint64_t value = 0;
    int spare = 64 - 8 * widths[type];
    memcpy(&value, data + i * widths[type], widths[type]);
    return type % 2 ? (int64_t)(value << spare) >> spare : (int64_t)value;
}

static void integers_convert_and_an_unfit_one_is_found_anywhere(void)
{
    enum { COUNT = 203 };
    uint8_t in[8 * COUNT + 1], out[8 * COUNT];
    for (fio_type from = FIO_U8; from <= FIO_I64; from++)
        for (fio_type to = FIO_U8; to <= FIO_I64; to++) {
            fio_conversion how = {.from = from, .to = to, .low = 2, .high = 100, .shift = -2ull};
            for (size_t i = 0; i < COUNT; i++)
                memcpy(in + 1 + i * widths[from], &(uint64_t){2 + random_u64() % 99}, widths[from]);
            CHECK(fio_active.convert(&how, out, in + 1, COUNT));
            for (size_t i = 0; i < COUNT; i++)
                CHECK(integer_at(out, to, i) == integer_at(in + 1, from, i) - 2);
            for (size_t i = 0; i < COUNT; i++) {
                uint8_t *low_byte = in + 1 + i * widths[from], kept = *low_byte;
                *low_byte = i % 2 ? 101 : 1;
                CHECK(!fio_active.convert(&how, out, in + 1, COUNT));
                *low_byte = kept;
            }
        }
}

static bool convert_one(fio_type from, fio_type to, void *out, const void *in)
{
    fio_conversion how = {.from = from, .to = to, .real_low = -128, .real_high = 127};
    return fio_active.convert(&how, out, in, 1);
}

static void every_half_widens_exactly_and_ties_round_to_even(void)
{
    static uint16_t halves[0x7C00], back[0x7C00];
    static double values[0x7C00];
    for (uint16_t bits = 0; bits < 0x7C00; bits++)
        halves[bits] = bits;
    CHECK(fio_active.convert(&(fio_conversion){.from = FIO_F16, .to = FIO_F64}, (uint8_t *)values,
                             (uint8_t *)halves, 0x7C00));
    for (int bits = 0; bits < 0x7C00; bits++) {
        int exponent = bits >> 10, fraction = bits & 1023;
        CHECK(values[bits]
              == (exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24)));
    }
    for (int bits = 0; bits < 0x7BFF; bits++)
        values[bits] = -(values[bits] + values[bits + 1]) / 2;
    CHECK(fio_active.convert(&(fio_conversion){.from = FIO_F64, .to = FIO_F16}, (uint8_t *)back,
                             (uint8_t *)values, 0x7BFF));
    for (int bits = 0; bits < 0x7BFF; bits++)
        CHECK(back[bits] == (0x8000 | (bits + bits % 2)));
}

static void floats_that_do_not_fit_are_refused(void)
{
    uint16_t half;
    int8_t whole;
    float single;
    CHECK(!convert_one(FIO_F64, FIO_F16, &half, &(double){65520}));
    CHECK(convert_one(FIO_F64, FIO_F16, &half, &(double){INFINITY}) && half == 0x7C00);
    CHECK(convert_one(FIO_F32, FIO_BF16, &half, &(float){NAN}) && (half & 0x7FFF) > 0x7F80);
    CHECK(convert_one(FIO_F32, FIO_BF16, &half, &(float){1.00390625f}) && half == 0x3F80);
    CHECK(!convert_one(FIO_F64, FIO_F32, &single, &(double){1e39}));
    CHECK(convert_one(FIO_F64, FIO_I8, &whole, &(double){-128}) && whole == -128);
    CHECK(!convert_one(FIO_F64, FIO_I8, &whole, &(double){128}));
    CHECK(!convert_one(FIO_F64, FIO_I8, &whole, &(double){0.5}));
    CHECK(!convert_one(FIO_F64, FIO_I8, &whole, &(double){NAN}));
}

static void filling_repeats_an_item_of_any_size(void)
{
    for (size_t item_nbytes = 1; item_nbytes <= 12; item_nbytes++) {
        uint8_t item[12], out[12 * 77 + 1] = {0};
        random_bytes(item, item_nbytes);
        fio_active.fill(out, item, item_nbytes, 77);
        for (size_t i = 0; i < 77 * item_nbytes; i++)
            CHECK(out[i] == item[i % item_nbytes]);
        CHECK(out[77 * item_nbytes] == 0);
    }
}

static void a_long_copy_moves_every_byte_and_no_other(void)
{
    static uint8_t data[FIO_LONG_COPY_NBYTES + 700], out[sizeof data];
    random_bytes(data, sizeof data);
    for (size_t nbytes = FIO_LONG_COPY_NBYTES - 1; nbytes < sizeof data - 2; nbytes += 7) {
        memset(out, 0, sizeof out);
        fio_copy(out + 1, data + 2, nbytes);
        CHECK(!out[0] && !memcmp(out + 1, data + 2, nbytes) && !out[1 + nbytes]);
    }
}

static void the_shuffle_is_a_permutation_however_it_is_sliced(void)
{
    static int64_t order[10000];
    for (size_t size = 1; size < 10000; size += 1 + size / 8) {
        bool seen[10000] = {0};
        int64_t last;
        fio_permute(size, size, 0, size, order);
        for (size_t i = 0; i < size; i++) {
            CHECK(order[i] >= 0 && (size_t)order[i] < size && !seen[order[i]]);
            seen[order[i]] = true;
        }
        fio_permute(size, size, size - 1, 1, &last);
        CHECK(last == order[size - 1]);
    }
    fio_permute(INT64_MAX, 1, INT64_MAX - 100, 100, order);
    for (int i = 0; i < 100; i++)
        CHECK(order[i] >= 0 && order[i] < INT64_MAX);
}

void test_kernels(void)
{
    checksums_match_the_definition_at_every_size_and_alignment();
    integers_convert_and_an_unfit_one_is_found_anywhere();
    every_half_widens_exactly_and_ties_round_to_even();
    floats_that_do_not_fit_are_refused();
    filling_repeats_an_item_of_any_size();
    a_long_copy_moves_every_byte_and_no_other();
    the_shuffle_is_a_permutation_however_it_is_sliced();
}
