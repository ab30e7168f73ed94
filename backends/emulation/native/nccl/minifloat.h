// The floats of 16 and 8 bits. Arithmetic on them goes through float, and rounds to nearest even.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace emulator::nccl {

// `kLargest` is the code of the largest finite value. What lies beyond it becomes `kOverflow`.
template <class Bits, int kMantissa, int kBias, unsigned kLargest, unsigned kOverflow,
          bool kHasInfinity = true>
class Minifloat {
 public:
  Minifloat() = default;

  explicit Minifloat(float value) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    bits_ = static_cast<Bits>(narrow(wide & ~(1U << 31)) | (wide >> 31 << kSignShift));
  }

  explicit operator float() const {
    const float magnitude = widen(bits_ & kNan);
    return bits_ > kNan ? -magnitude : magnitude;
  }

 private:
  static constexpr int kSignShift = 8 * sizeof(Bits) - 1;
  static constexpr std::uint32_t kNan = (1U << kSignShift) - 1;
  static constexpr int kDropped = 23 - kMantissa;
  static constexpr std::uint32_t kRebias = std::uint32_t{127 - kBias} << 23;
  static constexpr std::uint32_t kWideInfinity = 0x7f800000;
  // The float whose last bit is worth one subnormal step. Adding it makes the FPU do the rounding.
  static constexpr std::uint32_t kAligner = kRebias + (std::uint32_t{kDropped + 1} << 23);

  static std::uint32_t narrow(std::uint32_t wide) {
    if (wide > kWideInfinity) return kNan;
    if (kRebias != 0 && wide < kRebias + (1U << 23)) {
      const float aligned = std::bit_cast<float>(wide) + std::bit_cast<float>(kAligner);
      return std::bit_cast<std::uint32_t>(aligned) - kAligner;
    }
    const std::uint32_t half = (1U << (kDropped - 1)) - 1 + ((wide >> kDropped) & 1);
    return std::min((wide - kRebias + half) >> kDropped, kOverflow);
  }

  static float widen(std::uint32_t code) {
    if (code > kLargest) {
      const bool infinite = kHasInfinity && code == kLargest + 1;
      return std::bit_cast<float>(infinite ? kWideInfinity : kWideInfinity | 1U << 22);
    }
    if (kRebias != 0 && code < 1U << kMantissa) {
      return std::bit_cast<float>(kAligner + code) - std::bit_cast<float>(kAligner);
    }
    return std::bit_cast<float>((code << kDropped) + kRebias);
  }

  Bits bits_;
};

using Float16 = Minifloat<std::uint16_t, 10, 15, 0x7bff, 0x7c00>;
using Bfloat16 = Minifloat<std::uint16_t, 7, 127, 0x7f7f, 0x7f80>;
// NCCL's conversions to 8 bits saturate.
using Float8e4m3 = Minifloat<std::uint8_t, 3, 7, 0x7e, 0x7e, false>;
using Float8e5m2 = Minifloat<std::uint8_t, 2, 15, 0x7b, 0x7b>;

}  // namespace emulator::nccl
