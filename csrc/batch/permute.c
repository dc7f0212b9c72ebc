/*
 * A shuffle that needs no table: a Feistel network on a grid just large enough for the range.
 * The few cells beyond the range are sent through again until they land inside it.
 */
#include "internal.h"

#define ROUNDS 4
#define SMALL_SIZE 4096
#define SMALL_ROUNDS 12 /* short sides mix slowly */
#define BLOCK_COUNT 32

/* Moves `value` round a ring of `side` places, by a distance that `other` and the key decide. */
FIO_INLINE uint64_t turn(uint64_t value, uint64_t other, uint64_t key, uint64_t side)
{
    uint64_t hash = (other + key) * 0xBF58476D1CE4E5B9u;
    hash = (hash ^ hash >> 32) * 0x94D049BB133111EBu;
    value += (hash >> 32) * side >> 32;
    return value - (side & -(uint64_t)(value >= side));
}

/* A cell's turns wait on each other, so each is taken for all the cells before the next. */
FIO_INLINE void send(uint64_t *rows, uint64_t *columns, size_t count, const uint64_t *keys,
                     int rounds, uint64_t side)
{
    for (int i = 0; i < rounds; i++) {
        for (size_t k = 0; k < count; k++)
            rows[k] = turn(rows[k], columns[k], keys[2 * i], side);
        for (size_t k = 0; k < count; k++)
            columns[k] = turn(columns[k], rows[k], keys[2 * i + 1], side);
    }
}

void fio_permute(uint64_t size, uint64_t key, uint64_t start, size_t count, int64_t *out)
{
    uint64_t side = 0, keys[2 * SMALL_ROUNDS];
    for (uint64_t bit = 1ull << (63 - __builtin_clzll(size | 1)) / 2; bit; bit >>= 1)
        if ((side | bit) * (side | bit) < size)
            side |= bit;
    /* On a grid with odd sides every permutation would be even. */
    side = side < 4 ? 4 : (side + 2) & ~1ull;
    int rounds = size <= SMALL_SIZE ? SMALL_ROUNDS : ROUNDS;
    key = fio_next_random(&key) ^ size;
    for (int i = 0; i < 2 * rounds; i++)
        keys[i] = fio_next_random(&key);

    uint64_t row = start / side, column = start % side, rows[BLOCK_COUNT], columns[BLOCK_COUNT];
    for (size_t n; count; count -= n, out += n) {
        n = min_u64(count, BLOCK_COUNT);
        for (size_t k = 0; k < n; k++) {
            rows[k] = row;
            columns[k] = column;
            if (++column == side) {
                column = 0;
                row++;
            }
        }
        send(rows, columns, n, keys, rounds, side);
        for (size_t k = 0; k < n; k++) {
            while (rows[k] * side + columns[k] >= size)
                send(&rows[k], &columns[k], 1, keys, rounds, side);
            out[k] = (int64_t)(rows[k] * side + columns[k]);
        }
    }
}
