// Softmax and its logarithm, a row at a time so that the row stays in the cache.
#pragma once

#include <cmath>

#include "threads.h"

// Further below the highest score an exponential is nearly no float, and slow to compute.
constexpr float kNegligible = -80;

// The vector at `row + n`. Lanes past the row's end are minus infinity.
inline Floats scores_at(const float* row, int64_t n, int64_t size) {
  if (n + LANES <= size) return load(row + n);
  Floats last = repeated(-INFINITY);
  for (int64_t lane = 0; n + lane < size; ++lane) last[lane] = row[n + lane];
  return last;
}

inline float highest(const float* row, int64_t size) {
  Floats tops = repeated(-INFINITY);
  for (int64_t n = 0; n < size; n += LANES) {
    const Floats scores = scores_at(row, n, size);
    tops = tops > scores ? tops : scores;
  }
  float top = tops[0];
  for (int lane = 1; lane < LANES; ++lane) top = top > tops[lane] ? top : tops[lane];
  return top;
}

inline Floats exponential_or_zero(Floats x) {
  return x < kNegligible ? Floats{} : exponential(x < kNegligible ? Floats{} : x);
}

// In place. `size` is a multiple of LANES.
inline void softmax(float* row, int64_t size) {
  const float top = highest(row, size);
  Floats sums{};
  for (int64_t n = 0; n < size; n += LANES) {
    const Floats raised = exponential_or_zero(load(row + n) - top);
    store(row + n, raised);
    sums += raised;
  }
  const float scale = 1 / total(sums);
  for (int64_t n = 0; n < size; n += LANES) store(row + n, load(row + n) * scale);
}

inline ffi::Error log_softmax(ffi::ThreadPool pool, ffi::BufferR2<ffi::F32> scores,
                              ffi::ResultBufferR2<ffi::F32> result) {
  const int64_t size = scores.dimensions()[1];
  in_parallel(pool, scores.dimensions()[0], [&](int64_t task) {
    const float* row = scores.typed_data() + task * size;
    float* out = result->typed_data() + task * size;
    const float top = highest(row, size);
    Floats sums{};
    for (int64_t n = 0; n < size; n += LANES) {
      sums += exponential_or_zero(scores_at(row, n, size) - top);
    }
    const float rest = std::log(total(sums));
    int64_t n = 0;
    for (; n + LANES <= size; n += LANES) store(out + n, load(row + n) - top - rest);
    for (; n < size; ++n) out[n] = row[n] - top - rest;
  });
  return ffi::Error::Success();
}
