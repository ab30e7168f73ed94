// Every data type with every reduce op.
#include <cmath>

#include "../../../../backends/emulation/native/nccl/minifloat.h"
#include "nccl_ranks.h"

using namespace nccl_tests;
using namespace emulator::nccl;

namespace {

template <class T>
T reduced(const Rank& self, ncclComm_t comm, ncclDataType_t type, ncclRedOp_t op, T value) {
  const Buffer<T> buffer(1, value);
  OK(ncclAllReduce(buffer.data, buffer.data, 1, type, op, comm, self.stream));
  self.synchronize();
  return buffer.values()[0];
}

template <class T>
void check_ops(const Rank& self, ncclComm_t comm, ncclDataType_t type) {
  const auto gives = [&](ncclRedOp_t op) {
    return static_cast<float>(reduced(self, comm, type, op, T(self.rank == 0 ? 2.F : 4.F)));
  };
  CHECK(gives(ncclSum) == 6 && gives(ncclProd) == 8 && gives(ncclAvg) == 3);
  CHECK(gives(ncclMin) == 2 && gives(ncclMax) == 4);
  T factor(self.rank == 0 ? 3.F : 2.F);
  ncclRedOp_t premul{};
  OK(ncclRedOpCreatePreMulSum(&premul, &factor, type, ncclScalarHostImmediate, comm));
  CHECK(gives(premul) == 14);
  OK(ncclRedOpDestroy(premul, comm));
}

// Decodes by the textbook's formula, and rounds at and beside every midpoint.
template <class T, class Bits>
void check_conversions(int mantissa, int bias, unsigned largest) {
  const auto value = [&](unsigned code) {
    const int exponent = static_cast<int>(code >> mantissa);
    const unsigned digits = code % (1U << mantissa) + (exponent > 0 ? 1U << mantissa : 0);
    return std::ldexp(static_cast<double>(digits), std::max(exponent, 1) - bias - mantissa);
  };
  const auto code_of = [](float number) { return unsigned{std::bit_cast<Bits>(T(number))}; };
  for (unsigned code = 0; code <= largest; ++code) {
    const auto exact = static_cast<float>(value(code));
    CHECK(float(std::bit_cast<T>(Bits(code))) == exact && code_of(exact) == code);
    CHECK(float(T(-exact)) == -exact && std::signbit(float(T(-exact))));
    if (code == largest) break;
    const auto middle = static_cast<float>((value(code) + value(code + 1)) / 2);
    CHECK(code_of(middle) == code + code % 2);
    CHECK(code_of(std::nextafter(middle, 0.F)) == code);
    CHECK(code_of(std::nextafter(middle, INFINITY)) == code + 1);
  }
  CHECK(std::isnan(float(T(NAN))));
}

}  // namespace

CASE(nccl_small_floats_round_to_nearest_even) {
  check_conversions<Float16, std::uint16_t>(10, 15, 0x7bff);
  check_conversions<Bfloat16, std::uint16_t>(7, 127, 0x7f7f);
  check_conversions<Float8e4m3, std::uint8_t>(3, 7, 0x7e);
  check_conversions<Float8e5m2, std::uint8_t>(2, 15, 0x7b);
  CHECK(float(Float16(65520.F)) == INFINITY && float(Bfloat16(-3.4e38F)) == -INFINITY);
  CHECK(float(Float8e4m3(1e9F)) == 448 && float(Float8e5m2(-1e9F)) == -57344);
}

CASE(nccl_every_type_with_every_op) {
  run_ranks(2, [](Rank& self) {
    ncclComm_t comm = self.init();
    check_ops<std::int8_t>(self, comm, ncclInt8);
    check_ops<std::uint8_t>(self, comm, ncclUint8);
    check_ops<std::int32_t>(self, comm, ncclInt32);
    check_ops<std::uint32_t>(self, comm, ncclUint32);
    check_ops<std::int64_t>(self, comm, ncclInt64);
    check_ops<std::uint64_t>(self, comm, ncclUint64);
    check_ops<Float16>(self, comm, ncclFloat16);
    check_ops<float>(self, comm, ncclFloat32);
    check_ops<double>(self, comm, ncclFloat64);
    check_ops<Bfloat16>(self, comm, ncclBfloat16);
    check_ops<Float8e4m3>(self, comm, ncclFloat8e4m3);
    check_ops<Float8e5m2>(self, comm, ncclFloat8e5m2);
  });
}

CASE(nccl_arithmetic_at_the_edges) {
  run_ranks(2, [](Rank& self) {
    ncclComm_t comm = self.init();
    const bool first = self.rank == 0;
    CHECK(reduced(self, comm, ncclInt32, ncclSum, INT_MAX) == -2);
    CHECK(reduced(self, comm, ncclInt32, ncclAvg, first ? -3 : -4) == -3);
    CHECK(reduced(self, comm, ncclInt32, ncclMin, first ? -1 : 1) == -1);
    CHECK(reduced(self, comm, ncclUint32, ncclMax, first ? UINT_MAX : 1U) == UINT_MAX);
    CHECK(reduced(self, comm, ncclInt64, ncclMax, INT64_MAX - self.rank) == INT64_MAX);
    CHECK(reduced(self, comm, ncclFloat32, ncclMax, first ? NAN : 1.F) == 1);
    CHECK(reduced(self, comm, ncclFloat32, ncclMin, first ? 1.F : NAN) == 1);
    CHECK(float(reduced(self, comm, ncclFloat16, ncclAvg, Float16(60000.F))) == 60000);
  });
}

CASE(nccl_ranks_get_the_same_bits) {
  run_ranks(4, [](Rank& self) {
    ncclComm_t comm = self.init();
    for (const std::size_t count : {100, 100'000}) {
      const Buffer<float> sum(count, 0);
      for (std::size_t at = 0; at < count; ++at) {
        sum.host()[at] = std::tan(static_cast<float>(at * 4 + self.rank));
      }
      const Buffer<float> of_first(count, 0);
      OK(ncclAllReduce(sum.data, sum.data, count, ncclFloat, ncclSum, comm, self.stream));
      OK(ncclBroadcast(sum.data, of_first.data, count, ncclFloat, 0, comm, self.stream));
      self.synchronize();
      CHECK(sum.values() == of_first.values());
    }
  });
}

CASE(nccl_device_scalar_is_read_when_the_kernel_runs) {
  for (const int size : {1, 2}) {
    run_ranks(size, [](Rank& self) {
      ncclComm_t comm = self.connected();
      const Buffer<int> scalar(1, 0);
      const Buffer<int> buffer(3, 2);
      ncclRedOp_t op{};
      OK(ncclRedOpCreatePreMulSum(&op, scalar.data, ncclInt, ncclScalarDevice, comm));
      std::atomic<bool> enqueued = false;
      OK(emulator::launch(self.stream, [&] {
        until([&] { return enqueued.load(); });
        *scalar.host() = 5;
      }));
      OK(ncclAllReduce(buffer.data, buffer.data, 3, ncclInt, op, comm, self.stream));
      OK(ncclRedOpDestroy(op, comm));
      enqueued = true;
      self.synchronize();
      CHECK(buffer.all(10 * self.size));
    });
  }
}

CASE(nccl_premul_sum_is_bound_to_its_type_and_communicator) {
  run_ranks(1, [](Rank& self) {
    ncclComm_t comm = self.init();
    ncclComm_t other = self.init();
    int* data = Buffer(1, 1).data;
    int factor = 2;
    ncclRedOp_t op{};
    OK(ncclRedOpCreatePreMulSum(&op, &factor, ncclInt, ncclScalarHostImmediate, comm));
    CHECK(ncclAllReduce(data, data, 1, ncclFloat, op, comm, self.stream) == ncclInvalidArgument);
    CHECK(ncclAllReduce(data, data, 1, ncclInt, op, other, self.stream) == ncclInvalidArgument);
    OK(ncclRedOpDestroy(op, comm));
    CHECK(ncclAllReduce(data, data, 1, ncclInt, op, comm, self.stream) == ncclInvalidArgument);
    CHECK(ncclRedOpDestroy(op, comm) == ncclInvalidArgument);
    CHECK(ncclRedOpDestroy(ncclSum, comm) == ncclInvalidArgument);
  });
}
