/*
 * A shuffle that needs no table: a Feistel network on a grid just large enough for the range.
 * The few cells beyond the range are sent through again until they land inside it.
 */
#include "internal.h"

#define ROUNDS 4
#define SMALL_SIZE 4096
#define SMALL_ROUNDS 12 /* short sides mix slowly */

/* Moves `value` round a ring of `side` places, by a distance that `other` and the key decide. */
FIO_INLINE uint64_t turn(uint64_t value, uint64_t other, uint64_t key, uint64_t side)
{
    uint64_t hash = (other + key) * 0xBF58476D1CE4E5B9u;
    hash = (hash ^ hash >> 32) * 0x94D049BB133111EBu;
    value += (hash >> 32) * side >> 32;
    return value - (side & -(uint64_t)(value >= side));
}

void fio_permute(uint64_t size, uint64_t key, uint64_t start, size_t count, int64_t *out)
{
    uint64_t side = 0, keys[2 * SMALL_ROUNDS];
    for (uint64_t bit = 1ull << 31; bit; bit >>= 1)
        if ((side | bit) * (side | bit) < size)
            side |= bit;
    /* On a grid with odd sides every permutation would be even. */
    side = side < 4 ? 4 : (side + 2) & ~1ull;
    int rounds = size <= SMALL_SIZE ? SMALL_ROUNDS : ROUNDS;
    key = fio_next_random(&key) ^ size;
    for (int i = 0; i < 2 * rounds; i++)
        keys[i] = fio_next_random(&key);

    for (size_t k = 0; k < count; k++) {
        uint64_t row = (start + k) / side, column = (start + k) % side;
        do {
            for (int i = 0; i < rounds; i++) {
                row = turn(row, column, keys[2 * i], side);
                column = turn(column, row, keys[2 * i + 1], side);
            }
        } while (row * side + column >= size);
        out[k] = (int64_t)(row * side + column);
    }
}
