// Every header that the kernels use. It comes before the target is switched, so that no shared inline function is
// compiled with instructions that another processor lacks.
#pragma once

#include <bit>

#include "kernels/kernels.h"
#include "unicode.h"
#include "utf8.h"

#define TOKENMILL_INLINE __attribute__((always_inline))
#define TOKENMILL_PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define TOKENMILL_BEGIN_TARGET(features) \
    TOKENMILL_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define TOKENMILL_END_TARGET TOKENMILL_PRAGMA(clang attribute pop)
#else
#define TOKENMILL_BEGIN_TARGET(features) TOKENMILL_PRAGMA(GCC push_options) TOKENMILL_PRAGMA(GCC target(features))
#define TOKENMILL_END_TARGET TOKENMILL_PRAGMA(GCC pop_options)
#endif
