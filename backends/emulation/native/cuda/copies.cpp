// Copies and fills, which block the host or not as CUDA's "API synchronization behavior" says.
#include <cstring>
#include <memory>

#include "runtime.h"

namespace emulator {
namespace {

bool is_pageable(const void* pointer) {
  return !is_device_pointer(pointer) && !find_allocation(pointer);
}

// A device range must be mapped at both ends. It may span the pieces of an expandable segment.
bool is_valid(const void* pointer, std::size_t count) {
  if (!is_device_pointer(pointer)) return pointer != nullptr;
  return find_allocation(pointer) && find_allocation(static_cast<const char*>(pointer) + count - 1);
}

cudaError_t run(cudaStream_t stream, const Job& job) {
  return run_if_idle(stream, job) ? cudaSuccess : launch(stream, job);
}

bool is_capturing(cudaStream_t stream) {
  auto status = cudaStreamCaptureStatusNone;
  cudaStreamIsCapturing(stream, &status);
  return status != cudaStreamCaptureStatusNone;
}

}  // namespace
}  // namespace emulator

using namespace emulator;

extern "C" {

cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  RETURN_IF_ERROR(use_context());
  if (count == 0) return cudaSuccess;
  if (!is_valid(dst, count) || !is_valid(src, count)) return fail(cudaErrorInvalidValue);
  const Job copy = [=] { std::memmove(host_view(dst), host_view(src), count); };
  if (run_if_idle(stream, copy)) return cudaSuccess;
  if (is_capturing(stream)) return launch(stream, copy);
  if (is_pageable(dst)) {
    RETURN_IF_ERROR(launch(stream, copy));
    return cudaStreamSynchronize(stream);
  }
  if (!is_pageable(src)) return launch(stream, copy);
  // The caller may reuse pageable memory as soon as the call returns.
  const auto staged = std::make_shared<std::string>(static_cast<const char*>(src), count);
  return launch(stream, [=] { std::memcpy(host_view(dst), staged->data(), count); });
}

cudaError_t cudaMemcpy(void* dst, const void* src, size_t count, cudaMemcpyKind kind) {
  RETURN_IF_ERROR(cudaMemcpyAsync(dst, src, count, kind, nullptr));
  if (is_device_pointer(dst) && is_device_pointer(src)) return cudaSuccess;
  return cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemcpy2DAsync(void* dst, size_t dpitch, const void* src, size_t spitch,
                              size_t width, size_t height, cudaMemcpyKind kind,
                              cudaStream_t stream) {
  if (width > dpitch || width > spitch) return fail(cudaErrorInvalidPitchValue);
  for (size_t row = 0; row < height; ++row) {
    RETURN_IF_ERROR(cudaMemcpyAsync(static_cast<char*>(dst) + row * dpitch,
                                    static_cast<const char*>(src) + row * spitch, width, kind,
                                    stream));
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpyPeerAsync(void* dst, int dstDevice, const void* src, int srcDevice,
                                size_t count, cudaStream_t stream) {
  RETURN_IF_ERROR(check_device(dstDevice));
  RETURN_IF_ERROR(check_device(srcDevice));
  return cudaMemcpyAsync(dst, src, count, cudaMemcpyDeviceToDevice, stream);
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, size_t count, cudaStream_t stream) {
  RETURN_IF_ERROR(use_context());
  if (count == 0) return cudaSuccess;
  if (is_pageable(devPtr) || !is_valid(devPtr, count)) return fail(cudaErrorInvalidValue);
  return run(stream, [=] { std::memset(host_view(devPtr), value, count); });
}

cudaError_t cudaMemset(void* devPtr, int value, size_t count) {
  return cudaMemsetAsync(devPtr, value, count, nullptr);
}

}  // extern "C"
