// The product of dense.h on AMX. The rows and the words of `x` fill whole tiles.
#pragma once

#include "blocks.h"
#include "tiles.h"

// So many words of `x` stay in the second cache while the panels pass.
constexpr int64_t kBlockWords = 192 * 1024;

inline void tiled_dense(ffi::ThreadPool pool, const Product& all) {
  const int64_t words = all.words, outputs = all.outputs;
  const int64_t block_rows = divide_up(kBlockWords, words * kSquare) * kSquare;

  in_blocks(pool, all, block_rows, [&](const RowBlock& block) {
    const float* ahead = block.ahead;
    // Each square fetches its share.
    const int64_t lines = divide_up(kSquare, divide_up(block.rows, kSquare));
    const WholeTiles tiles;
    alignas(64) Square sums;
    for (int64_t row = 0; row < block.rows; row += kSquare) {
      for (int64_t column = 0; column < block.columns; column += kSquare) {
        const int64_t height = std::min(kSquare, block.rows - row), width = block.columns - column;
        float* const corner = block.out + row * outputs + column;
        int64_t fetched = 0;
        multiply_square(block.x + row * words, block.panel + column, sums, height, words, [&] {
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
