// The product of dense.h on AMX. The rows and the words of `x` fill whole tiles.
#pragma once

#include "tiles.h"

// So many words of `x` stay in the second cache while the panels pass.
constexpr int64_t kBlockWords = 192 * 1024;

inline void tiled_dense(ffi::ThreadPool pool, float* x, float* panels, float* out, int64_t rows,
                        int64_t words, int64_t outputs) {
  const int64_t count = divide_up(outputs, PANEL_COLUMNS);
  const int64_t block_rows = in_squares(divide_up(kBlockWords, words));

  in_parallel(pool, divide_up(rows, block_rows) * count, [&](int64_t task) {
    const int64_t first = task / count * block_rows, end = std::min(rows, first + block_rows);
    const int64_t left = task % count * PANEL_COLUMNS;
    const int64_t right = std::min(outputs, left + PANEL_COLUMNS);
    // The weights come from memory, so each square fetches its share of the next panel meanwhile.
    const float* ahead = panels + (task + 1) % count * PANEL_COLUMNS * words;
    const int64_t lines = divide_up(kSquare, divide_up(end - first, kSquare));
    const WholeTiles tiles;
    alignas(64) float sums[kSquare][kSquare];
    for (int64_t row = first; row < end; row += kSquare) {
      for (int64_t column = left; column < right; column += kSquare) {
        const int64_t height = std::min(kSquare, end - row), width = right - column;
        const Words panel{panels + left * words + column - left, PANEL_COLUMNS};
        float* const corner = out + row * outputs + column;
        int64_t fetched = 0;
        multiply_square({x + row * words, words}, panel, {sums[0], kSquare}, height, words, [&] {
          for (int64_t line = 0; line < lines; ++line, ahead += 16) prefetch(ahead);
          for (int n = 0; n < 2 && fetched < height; ++n, ++fetched) {
            prefetch(corner + fetched * outputs);
            prefetch(corner + fetched * outputs + kSide);
          }
        });
        for (int64_t n = 0; n < height; ++n) {
          // A copy of a known size needs no call.
          if (width >= kSquare) std::memcpy(corner + n * outputs, sums[n], sizeof sums[n]);
          else std::copy_n(sums[n], width, corner + n * outputs);
        }
      }
    }
  });
}
