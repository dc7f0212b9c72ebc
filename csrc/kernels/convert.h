/*
 * Conversion and filling, as branch-free loops that the compiler turns into vector code. Each
 * instruction set includes this once, with TARGET defined.
 *
 * Integers go straight to integers, float32 and float64. All else passes through a block of
 * doubles.
 */
#include <math.h>

#define BLOCK_COUNT 512

#define FOR_INTEGERS(X) \
    X(FIO_U8, uint8_t) \
    X(FIO_I8, int8_t) \
    X(FIO_U16, uint16_t) \
    X(FIO_I16, int16_t) \
    X(FIO_U32, uint32_t) \
    X(FIO_I32, int32_t) \
    X(FIO_U64, uint64_t) \
    X(FIO_I64, int64_t)

/* Sets each output from `value`, in a loop that may also gather trouble in `bad`. */
#define EACH(From, To, ...) \
    for (size_t i = 0; i < count; i++) { \
        From value; \
        To result; \
        memcpy(&value, (const uint8_t *)in + i * sizeof value, sizeof value); \
        __VA_ARGS__; \
        memcpy((uint8_t *)out + i * sizeof result, &result, sizeof result); \
    }

static const uint8_t type_nbytes[] = {1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8};

FIO_INLINE float float_of_bits(uint32_t bits)
{
    float v;
    memcpy(&v, &bits, 4);
    return v;
}
FIO_INLINE uint32_t bits_of_float(float v) { return load_u32(&v); }
FIO_INLINE double double_of_bits(uint64_t bits)
{
    double v;
    memcpy(&v, &bits, 8);
    return v;
}
FIO_INLINE uint64_t bits_of_double(double v) { return load_u64(&v); }

FIO_INLINE float from_f16(uint16_t half)
{
    uint32_t size = half & 0x7FFFu;
    float magnitude = size < 0x400
                        ? (float)(int32_t)size * 0x1p-24f
                        : float_of_bits((size << 13) + (size < 0x7C00 ? 112u << 23 : 224u << 23));
    return float_of_bits(bits_of_float(magnitude) | (uint32_t)(half & 0x8000u) << 16);
}

FIO_INLINE uint16_t to_f16(double value)
{
    uint64_t bits = bits_of_double(value), size = bits & ~(1ull << 63);
    /* At 2**28 a double steps by 2**-24, as a subnormal half does, so the addition rounds. */
    uint64_t tiny = bits_of_double(double_of_bits(size) + 0x1p28) & 0xFFFF;
    uint64_t normal = ((size + (1ull << 41) - 1 + (size >> 42 & 1)) >> 42) - (1008u << 10);
    uint64_t half = size < 1009ull << 52 ? tiny : normal < 0x7C00 ? normal : 0x7C00;
    return (uint16_t)((size > 2047ull << 52 ? 0x7E00 : half) | (bits >> 48 & 0x8000));
}

FIO_INLINE float from_bf16(uint16_t half) { return float_of_bits((uint32_t)half << 16); }

FIO_INLINE uint16_t to_bf16(double value)
{
    uint32_t bits = bits_of_float((float)value);
    uint32_t rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    return (uint16_t)((bits & 0x7FFFFFFF) > 0x7F800000 ? bits >> 16 | 0x40 : rounded);
}

FIO_INLINE float to_f32(double value) { return (float)value; }
FIO_INLINE double same(double value) { return value; }

#define NARROW(From, To) \
    EACH(From, To, bad |= (From)((value < low) | (value > high)); \
         result = (To)((To)value + (To)shift)) \
    break

#define FROM_INTEGER(code, From) \
    case code: { \
        From low = (From)how->low, high = (From)how->high, bad = 0; \
        switch (how->to) { \
        case FIO_U8: \
        case FIO_I8: \
            NARROW(From, uint8_t); \
        case FIO_U16: \
        case FIO_I16: \
            NARROW(From, uint16_t); \
        case FIO_U32: \
        case FIO_I32: \
            NARROW(From, uint32_t); \
        case FIO_U64: \
        case FIO_I64: \
            NARROW(From, uint64_t); \
        case FIO_F32: \
            EACH(From, float, result = (float)value + (float)real_shift) break; \
        default: \
            if (how->bounded) \
                EACH(From, double, bad |= (From)((value < low) | (value > high)); \
                     result = (double)value + real_shift) \
            else \
                EACH(From, double, result = (double)value + real_shift) \
        } \
        return !bad; \
    }

TARGET static bool from_integers(const fio_conversion *how, void *restrict out,
                                 const void *restrict in, size_t count)
{
    uint64_t shift = how->shift;
    double real_shift = how->real_shift;
    switch (how->from) {
        FOR_INTEGERS(FROM_INTEGER)
    default:
        return false;
    }
}

TARGET static void to_doubles(fio_type from, void *restrict out, const void *restrict in,
                              size_t count)
{
    switch (from) {
    case FIO_F16:
        EACH(uint16_t, double, result = from_f16(value)) break;
    case FIO_BF16:
        EACH(uint16_t, double, result = from_bf16(value)) break;
    case FIO_F32:
        EACH(float, double, result = value) break;
    case FIO_F64:
        memcpy(out, in, 8 * count);
        break;
    default:
        from_integers(&(fio_conversion){.from = from, .to = FIO_F64}, out, in, count);
    }
}

/* Adding a zero shift would turn -0.0 into 0.0, so it has a loop of its own. */
#define ROUND(To, narrow, widen) \
    if (real_shift == 0) \
        EACH(double, To, result = narrow(value); bad |= OVERFLOWED(widen)) \
    else \
        EACH(double, To, result = narrow(widen(narrow(value)) + real_shift); \
             bad |= OVERFLOWED(widen)) \
    break
#define OVERFLOWED(widen) ((fabs(widen(result)) == INFINITY) & (fabs(value) != INFINITY))

#define EXACT(To) \
    EACH(double, To, bool inside = value >= low && value <= high; \
         double safe = inside ? value : 0; \
         uint64_t whole = safe < 0 ? (uint64_t)(int64_t)safe : (uint64_t)safe; \
         bad |= !inside | ((safe < 0 ? (double)(int64_t)whole : (double)whole) != safe); \
         result = (To)(whole + shift)) \
    break

TARGET static bool from_doubles(const fio_conversion *how, void *restrict out,
                                const void *restrict in, size_t count)
{
    double low = how->real_low, high = how->real_high, real_shift = how->real_shift;
    uint64_t shift = how->shift, bad = 0;
    switch (how->to) {
    case FIO_U8:
    case FIO_I8:
        EXACT(uint8_t);
    case FIO_U16:
    case FIO_I16:
        EXACT(uint16_t);
    case FIO_U32:
    case FIO_I32:
        EXACT(uint32_t);
    case FIO_U64:
    case FIO_I64:
        EXACT(uint64_t);
    case FIO_F16:
        ROUND(uint16_t, to_f16, from_f16);
    case FIO_BF16:
        ROUND(uint16_t, to_bf16, from_bf16);
    case FIO_F32:
        ROUND(float, to_f32, same);
    case FIO_F64:
        ROUND(double, same, same);
    }
    return !bad;
}

TARGET static bool convert(const fio_conversion *how, uint8_t *out, const uint8_t *in, size_t count)
{
    if (how->from <= FIO_I64 && how->to != FIO_F16 && how->to != FIO_BF16)
        return from_integers(how, out, in, count);
    for (size_t done = 0; done < count; done += BLOCK_COUNT) {
        double block[BLOCK_COUNT];
        size_t n = min_u64(count - done, BLOCK_COUNT);
        to_doubles(how->from, block, in + done * type_nbytes[how->from], n);
        if (!from_doubles(how, out + done * type_nbytes[how->to], block, n))
            return false;
    }
    return true;
}

#define REPEAT(Item) \
    { \
        Item value; \
        memcpy(&value, item, sizeof value); \
        for (size_t i = 0; i < count; i++) \
            memcpy(out + i * sizeof value, &value, sizeof value); \
    } \
    break

TARGET static void fill(uint8_t *out, const uint8_t *item, size_t item_nbytes, size_t count)
{
    switch (item_nbytes) {
    case 2:
        REPEAT(uint16_t);
    case 4:
        REPEAT(uint32_t);
    case 8:
        REPEAT(uint64_t);
    default:
        for (size_t i = 0; i < count; i++)
            memcpy(out + i * item_nbytes, item, item_nbytes);
    }
}
