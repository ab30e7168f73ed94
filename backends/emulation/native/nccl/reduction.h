// The data types, and the arithmetic of the reduce ops.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>

#include "api.h"

namespace emulator::nccl {

std::size_t size_of(ncclDataType_t type);
const char* name_of(ncclDataType_t type);
const char* name_of(ncclRedOp_t op);

struct PreMulSum {
  ncclDataType_t type;
  std::array<char, 8> immediate;
  const void* on_device;  // If set, the scalar is read from here when the kernel runs.
};

class Reduction {
 public:
  Reduction() = default;
  Reduction(ncclRedOp_t op, ncclDataType_t type, int ranks);
  explicit Reduction(const PreMulSum& op);

  // ncclNumOps for a PreMulSum.
  ncclRedOp_t op() const { return op_; }
  // Copies a rank's input, times its factor if it has one. `to` may be `from`.
  void contribute(char* to, const char* from, std::size_t bytes) const;
  // Folds two or more contributions in their order, so that every rank gets the same bits.
  void combine(char* to, std::span<const char* const> from, std::size_t bytes) const;

 private:
  ncclRedOp_t op_ = ncclSum;
  ncclDataType_t type_ = ncclUint8;
  std::optional<PreMulSum> factor_;
};

}  // namespace emulator::nccl
