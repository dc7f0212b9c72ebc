/* Kernels for AVX2, SSE4.2 and carry-less multiplication. The FLAC decoder also uses the bit
 * instructions that came with AVX2. */
#include "internal.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define TARGET __attribute__((target("avx2,sse4.2,pclmul")))
#define CRC8 _mm_crc32_u8
#define CRC16 _mm_crc32_u16
#define CRC32 _mm_crc32_u32
#define CRC64 _mm_crc32_u64
#define CLMUL(a, b) \
    (uint64_t)_mm_cvtsi128_si64( \
        _mm_clmulepi64_si128(_mm_cvtsi32_si128((int)(a)), _mm_cvtsi32_si128((int)(b)), 0))

#include "convert.h"
#include "crc32c_streams.h"

bool fio_select_avx2(fio_kernels *kernels)
{
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("sse4.2")
        || !__builtin_cpu_supports("pclmul") || !__builtin_cpu_supports("bmi2"))
        return false;
    prepare_streams();
    *kernels = (fio_kernels){crc, copy_crc, convert, fill, FIO_AVX2};
    return true;
}
#endif
