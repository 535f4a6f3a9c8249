#include "kernels/kernels.h"

namespace tokenmill {

std::vector<const Kernels*> usable_kernels() {
    std::vector<const Kernels*> usable;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2")) {
        if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
            __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vbmi") &&
            __builtin_cpu_supports("avx512vbmi2"))
            usable.push_back(&avx512::kernels);
        usable.push_back(&avx2::kernels);
    }
#elif defined(__aarch64__)
    usable.push_back(&neon::kernels);
#endif
    usable.push_back(&scalar::kernels);
    return usable;
}

const Kernels& choose_kernels(const std::string& name) {
    for (const Kernels* kernels : usable_kernels()) {
        if (name.empty() || name == kernels->name) return *kernels;
    }
    throw std::invalid_argument("this processor cannot run " + name);
}

}  // namespace tokenmill
