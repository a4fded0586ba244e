// The processor's widest vectors. The build defines LANES.
#pragma once

#include <immintrin.h>

#include <cstdint>

// Sums stay in registers only if the loops over them are unrolled.
#define UNROLLED _Pragma("GCC unroll 8")

// These may lie at any float's address.
typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

inline Floats& floats_at(float* place) { return *reinterpret_cast<Floats*>(place); }
inline Floats floats_at(const float* place) { return *reinterpret_cast<const Floats*>(place); }

// Subtracting zero changes no bit, and so compiles to nothing.
inline Floats repeated(float value) { return value - Floats{}; }

// From glibc's libmvec, by its name in the x86-64 vector ABI.
#if LANES == 16
Floats exponential(Floats) asm("_ZGVeN16v_expf");
#else
Floats exponential(Floats) asm("_ZGVdN8v_expf");
#endif

inline float total(Floats x) {
#if LANES == 16
  return _mm512_reduce_add_ps(x);
#else
  __m128 sums = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
  sums += _mm_movehl_ps(sums, sums);
  return sums[0] + sums[1];
#endif
}

// Starts to bring a line of 16 floats into the second cache. Any address is safe.
inline void prefetch(const float* place) { __builtin_prefetch(place, 0, 2); }

constexpr int64_t divide_up(int64_t number, int64_t divisor) {
  return (number + divisor - 1) / divisor;
}
