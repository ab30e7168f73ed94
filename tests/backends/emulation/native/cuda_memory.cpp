#include <array>

#include "cuda_gate.h"

namespace {

std::size_t free_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  CHECK(cudaMemGetInfo(&free, &total) == cudaSuccess);
  return free;
}

int visible_with(const char* setting) {
  setenv("CUDA_VISIBLE_DEVICES", setting, 1);
  int count = -1;
  cudaGetDeviceCount(&count);
  return count;
}

}  // namespace

CASE(cuda_memory_is_counted_for_its_own_device) {
  constexpr std::size_t kBytes = std::size_t{64} << 20;
  const std::size_t before = free_bytes();
  void* memory = nullptr;
  CHECK(cudaMalloc(&memory, kBytes) == cudaSuccess);
  CHECK(free_bytes() == before - kBytes);
  CHECK(cudaSetDevice(1) == cudaSuccess && free_bytes() == before);
  CHECK(cudaFree(memory) == cudaSuccess);
  CHECK(cudaSetDevice(0) == cudaSuccess && free_bytes() == before);
  CHECK(cudaMalloc(&memory, before + 1) == cudaErrorMemoryAllocation);
}

CASE(cuda_copy_reads_pageable_memory_at_once_and_pinned_memory_in_turn) {
  int* on_device = nullptr;
  int* pinned = nullptr;
  CHECK(cudaMalloc(reinterpret_cast<void**>(&on_device), 2 * sizeof(int)) == cudaSuccess);
  CHECK(cudaMallocHost(reinterpret_cast<void**>(&pinned), sizeof(int)) == cudaSuccess);
  int pageable = *pinned = 1;
  Gate gate(nullptr);
  cudaMemcpyAsync(on_device, &pageable, sizeof(int), cudaMemcpyHostToDevice, nullptr);
  cudaMemcpyAsync(on_device + 1, pinned, sizeof(int), cudaMemcpyHostToDevice, nullptr);
  pageable = *pinned = 2;
  gate.open();
  std::array<int, 2> got{};
  CHECK(cudaMemcpy(got.data(), on_device, sizeof got, cudaMemcpyDeviceToHost) == cudaSuccess);
  CHECK(got[0] == 1 && got[1] == 2);
}

CASE(cuda_copy_beyond_an_allocation_is_refused) {
  void* memory = nullptr;
  CHECK(cudaMalloc(&memory, 8) == cudaSuccess);
  std::array<char, 16> bytes{};
  CHECK(cudaMemcpy(memory, bytes.data(), 16, cudaMemcpyHostToDevice) == cudaErrorInvalidValue);
}

CASE(cuda_visible_devices_are_renumbered_up_to_a_bad_entry) {
  CHECK(visible_with("5,2,9,1") == 2);
  CHECK(emulator::physical_device(0) == 5 && emulator::physical_device(1) == 2);
  CHECK(cudaSetDevice(2) == cudaErrorInvalidDevice);
}

CASE(cuda_no_device_is_visible_with_an_empty_list) {
  CHECK(visible_with("") == 0);
  CHECK(cudaSetDevice(0) == cudaErrorNoDevice);
}
