// AMX in plain C++, so that any processor can test the kernels that use it. It aborts where the
// instruction would fault. PERMISSION is what Linux answers when it is asked for the tiles.
#include <immintrin.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace emulated {

inline bool permitted = false;
inline thread_local uint8_t shapes[64];
inline thread_local union {
  float sums[16][16];
  uint16_t halves[16][32];
} tiles[8];

inline long request(long code, long feature) {
  permitted = code == 0x1023 && feature == 18 && PERMISSION == 0;
  return permitted ? 0 : -1;
}

// Intel's layout: the palette at byte 0, the rows' lengths from byte 16, their counts from 48.
inline auto& whole(int tile) {
  const bool shaped = shapes[0] == 1 && shapes[16 + 2 * tile] == 64 && shapes[48 + tile] == 16;
  if (!permitted || !shaped) std::abort();
  return tiles[tile];
}

inline void load(int tile, const void* place, int64_t stride) {
  for (int row = 0; row < 16; ++row) {
    std::memcpy(whole(tile).sums[row], static_cast<const char*>(place) + row * stride, 64);
  }
}

inline void store(int tile, void* place, int64_t stride) {
  for (int row = 0; row < 16; ++row) {
    std::memcpy(static_cast<char*>(place) + row * stride, whole(tile).sums[row], 64);
  }
}

inline float widened(uint16_t half) { return __builtin_bit_cast(float, uint32_t{half} << 16); }

inline void multiply_add(int to, int left, int right) {
  auto &c = whole(to), &a = whole(left), &b = whole(right);
  for (int m = 0; m < 16; ++m) {
    for (int k = 0; k < 32; ++k) {
      for (int n = 0; n < 16; ++n) {
        c.sums[m][n] += widened(a.halves[m][k]) * widened(b.halves[k / 2][2 * n + k % 2]);
      }
    }
  }
}

}  // namespace emulated

#define syscall(number, code, feature) emulated::request(code, feature)
#define _tile_loadconfig(place) std::memcpy(emulated::shapes, place, 64)
#define _tile_storeconfig(place) std::memcpy(place, emulated::shapes, 64)
#undef _tile_zero
#define _tile_zero(tile) (emulated::whole(tile) = {})
#undef _tile_loadd
#define _tile_loadd emulated::load
#undef _tile_stored
#define _tile_stored emulated::store
#undef _tile_dpbf16ps
#define _tile_dpbf16ps emulated::multiply_add
