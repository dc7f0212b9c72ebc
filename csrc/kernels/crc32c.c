/* The parts of CRC32C that every instruction set shares. */
#include "internal.h"

#define POLYNOMIAL 0x82F63B78u

uint32_t fio_crc32c(uint32_t crc, const void *data, size_t nbytes)
{
    return ~fio_active.crc(~crc, data, nbytes);
}

static uint32_t multiply(uint32_t a, uint32_t b)
{
    uint32_t product = 0;
    for (; a; a <<= 1) {
        product ^= a >> 31 ? b : 0;
        b = (b >> 1) ^ (b & 1 ? POLYNOMIAL : 0);
    }
    return product;
}

uint32_t fio_crc_power(uint64_t exponent)
{
    uint32_t power = 1u << 31;
    for (uint32_t square = 1u << 30; exponent; exponent >>= 1, square = multiply(square, square))
        if (exponent & 1)
            power = multiply(power, square);
    return power;
}
