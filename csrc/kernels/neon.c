/* Kernels for NEON, with the Arm CRC and polynomial multiplication instructions. */
#include "internal.h"

#if defined(__aarch64__)
#ifdef __linux__
#include <sys/auxv.h>
#endif
#include <arm_neon.h>

#ifdef __clang__
#define TARGET __attribute__((target("crc,aes")))
#define CRC(suffix) __builtin_arm_crc32c##suffix
#define CRC64(state, word) __builtin_arm_crc32cd((uint32_t)(state), word)
#else
#define TARGET __attribute__((target("+crc+crypto")))
#define CRC(suffix) __builtin_aarch64_crc32c##suffix
#define CRC64(state, word) __builtin_aarch64_crc32cx((uint32_t)(state), word)
#endif
#define CRC8 CRC(b)
#define CRC16 CRC(h)
#define CRC32 CRC(w)
#define CLMUL(a, b) vgetq_lane_u64(vreinterpretq_u64_p128(vmull_p64(a, b)), 0)

#include "convert.h"
#include "crc32c_streams.h"

bool fio_select_neon(fio_kernels *kernels)
{
#ifdef __linux__ /* Every Arm processor that runs macOS has both. */
    unsigned long needed = HWCAP_CRC32 | HWCAP_PMULL;
    if ((getauxval(AT_HWCAP) & needed) != needed)
        return false;
#endif
    prepare_streams();
    *kernels = (fio_kernels){crc, copy_crc, convert, fill, FIO_NEON};
    return true;
}
#endif
