#include "reduction.h"

#include <cmath>
#include <cstring>
#include <functional>
#include <type_traits>

#include "emulator.h"
#include "errors.h"
#include "minifloat.h"

namespace emulator::nccl {
namespace {

// Calls `body` with a value of the C++ type.
template <class Body>
auto dispatch(ncclDataType_t type, const Body& body) {
  switch (type) {
    case ncclInt8:
      return body(std::int8_t{});
    case ncclUint8:
      return body(std::uint8_t{});
    case ncclInt32:
      return body(std::int32_t{});
    case ncclUint32:
      return body(std::uint32_t{});
    case ncclInt64:
      return body(std::int64_t{});
    case ncclUint64:
      return body(std::uint64_t{});
    case ncclFloat16:
      return body(Float16{});
    case ncclFloat32:
      return body(float{});
    case ncclFloat64:
      return body(double{});
    case ncclBfloat16:
      return body(Bfloat16{});
    case ncclFloat8e4m3:
      return body(Float8e4m3{});
    case ncclFloat8e5m2:
      return body(Float8e5m2{});
    default:
      refuse(ncclInvalidArgument, "invalid type ", type);
  }
}

// The type in which a T is compared, and the one in which it is added: integers wrap.
template <class T>
using Ordered = std::conditional_t<std::is_class_v<T>, float, T>;
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, Ordered<T>>;

// Buffers need not be aligned.
template <class T>
T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void store(char* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

// Rounds to T after each rank, as the data does on its way from one GPU to the next.
template <class T, class Wide, class Op>
void fold(char* to, std::span<const char* const> from, std::size_t bytes, const Op& op) {
  const char* partial = from[0];
  for (const char* next : from.subspan(1)) {
    for (std::size_t at = 0; at < bytes; at += sizeof(T)) {
      store(to + at, T(op(Wide(load<T>(partial + at)), Wide(load<T>(next + at)))));
    }
    partial = to;
  }
}

// CUDA's minimum and maximum prefer a number to a NaN.
template <class Order>
struct Extremum {
  template <class T>
  T operator()(T one, T other) const {
    return Order{}(other, one) || std::isnan(one) ? other : one;
  }
};

template <class T>
void combine_as(ncclRedOp_t op, char* to, std::span<const char* const> from, std::size_t bytes) {
  if (op == ncclMin) return fold<T, Ordered<T>>(to, from, bytes, Extremum<std::less<>>{});
  if (op == ncclMax) return fold<T, Ordered<T>>(to, from, bytes, Extremum<std::greater<>>{});
  if (op == ncclProd) return fold<T, Wrapping<T>>(to, from, bytes, std::multiplies{});
  fold<T, Wrapping<T>>(to, from, bytes, std::plus{});
  if constexpr (std::is_integral_v<T>) {
    for (std::size_t at = 0; op == ncclAvg && at < bytes; at += sizeof(T)) {
      store(to + at, T(load<T>(to + at) / T(from.size())));
    }
  }
}

}  // namespace

std::size_t size_of(ncclDataType_t type) {
  return dispatch(type, [](auto value) { return sizeof value; });
}

const char* name_of(ncclDataType_t type) {
  constexpr std::array kNames = {"int8",    "uint8",    "int32",      "uint32",
                                 "int64",   "uint64",   "float16",    "float32",
                                 "float64", "bfloat16", "float8e4m3", "float8e5m2"};
  return kNames.at(type);
}

const char* name_of(ncclRedOp_t op) {
  constexpr std::array kNames = {"sum", "prod", "max", "min", "avg", "premulsum"};
  return kNames.at(op);
}

// NCCL averages floats by scaling each input, and integers by dividing their sum.
Reduction::Reduction(ncclRedOp_t op, ncclDataType_t type, int ranks) : op_(op), type_(type) {
  if (op != ncclAvg) return;
  dispatch(type, [&]<class T>(T) {
    if constexpr (!std::is_integral_v<T>) {
      store(factor_.emplace(PreMulSum{type, {}, nullptr}).immediate.data(),
            T(static_cast<Ordered<T>>(1.0 / ranks)));
    }
  });
}

Reduction::Reduction(const PreMulSum& op) : op_(ncclNumOps), type_(op.type), factor_(op) {}

void Reduction::contribute(char* to, const char* from, std::size_t bytes) const {
  if (!factor_) {
    std::memmove(to, from, bytes);
    return;
  }
  const void* scalar = factor_->immediate.data();
  if (factor_->on_device != nullptr) scalar = host_view(factor_->on_device);
  dispatch(type_, [=]<class T>(T) {
    const T factor = load<T>(scalar);
    for (std::size_t at = 0; at < bytes; at += sizeof(T)) {
      store(to + at, T(Wrapping<T>(load<T>(from + at)) * Wrapping<T>(factor)));
    }
  });
}

void Reduction::combine(char* to, std::span<const char* const> from, std::size_t bytes) const {
  dispatch(type_, [&]<class T>(T) { combine_as<T>(op_, to, from, bytes); });
}

}  // namespace emulator::nccl
