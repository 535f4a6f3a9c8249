#include "kernels/kernels.h"

namespace tokenmill {

std::vector<const Kernels*> usable_kernels() {
    std::vector<const Kernels*> usable;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2")) {
        if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
            usable.push_back(&avx512::kernels);
        usable.push_back(&avx2::kernels);
    }
#elif defined(__aarch64__)
    usable.push_back(&neon::kernels);
#endif
    usable.push_back(&scalar::kernels);
    return usable;
}

}  // namespace tokenmill
