// Intel's AMX, whose registers are tiles of 16 by 16 words.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include "vectors.h"

constexpr int64_t kSide = 16;
// Four tiles hold a square of sums, and the other four its factors.
constexpr int64_t kSquare = 2 * kSide;
using Square = float[kSquare][kSquare];

// Linux lends the tiles only to a process that has asked for them. Zero means yes.
extern "C" int scp_jax_request_tiles() {
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData);
}

// GCC's tile instructions do not say which memory they touch.
inline void order_memory() { asm volatile("" ::: "memory"); }

// While this lives, its thread has eight whole tiles. XLA's own shapes are put back afterwards.
class WholeTiles {
  struct alignas(64) Shapes {
    uint8_t palette, reserved[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
  } before;

 public:
  WholeTiles() {
    static constexpr Shapes whole{
        1, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    _tile_storeconfig(&before);
    _tile_loadconfig(&whole);
    order_memory();
  }
  ~WholeTiles() { _tile_loadconfig(&before); }
};

// A square of `sums`, of which only `height` rows count. Calls `meanwhile()` for every 16 words.
template <typename Meanwhile>
inline void multiply_square(const float* x, const float* panel, Square& sums, int64_t height,
                            int64_t words, Meanwhile meanwhile) {
  order_memory();
  _tile_zero(0);
  _tile_zero(1);
  _tile_zero(2);
  _tile_zero(3);
  for (int64_t k = 0; k < words; k += kSide) {
    _tile_loadd(4, x + k, 4 * words);
    _tile_loadd(6, panel + k * PANEL_COLUMNS, 4 * PANEL_COLUMNS);
    _tile_dpbf16ps(0, 4, 6);
    _tile_loadd(7, panel + k * PANEL_COLUMNS + kSide, 4 * PANEL_COLUMNS);
    _tile_dpbf16ps(1, 4, 7);
    if (height > kSide) {
      _tile_loadd(5, x + kSide * words + k, 4 * words);
      _tile_dpbf16ps(2, 5, 6);
      _tile_dpbf16ps(3, 5, 7);
    }
    meanwhile();
  }
  _tile_stored(0, &sums[0][0], 4 * kSquare);
  _tile_stored(1, &sums[0][kSide], 4 * kSquare);
  _tile_stored(2, &sums[kSide][0], 4 * kSquare);
  _tile_stored(3, &sums[kSide][kSide], 4 * kSquare);
  order_memory();
}
