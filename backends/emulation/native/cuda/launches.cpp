// Launches of compiled device code. The two kernels that torch starts outside its dispatcher are
// known by name, and any other fails by name.
#include <cxxabi.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <thread>

#include "runtime.h"

namespace emulator {
namespace {

// torch registers tens of thousands as it loads, and launches almost none: a list is enough.
struct Kernels {
  std::mutex mutex;
  std::vector<std::pair<const void*, const char*>> names;
};

struct Configuration {
  dim3 grid;
  dim3 block;
  std::size_t shared_memory;
  cudaStream_t stream;
};

thread_local Configuration configuration;

std::string kernel_name(const void* function) {
  auto& kernels = immortal<Kernels>();
  const std::lock_guard lock(kernels.mutex);
  for (const auto& [address, mangled] : kernels.names) {
    if (address != function) continue;
    const std::unique_ptr<char, void (*)(void*)> plain(
        abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), std::free);
    return plain ? plain.get() : mangled;
  }
  return "an unregistered function";
}

// torch.cuda._sleep
Job spin(void** arguments) {
  const auto cycles = static_cast<double>(*static_cast<std::int64_t*>(arguments[0]));
  const std::chrono::duration<double, std::milli> time(cycles / kClockKilohertz);
  return [time] { std::this_thread::sleep_for(time); };
}

// TORCH_NCCL_NAN_CHECK. Without its sign bit, a NaN is greater than `largest`.
template <class Bits>
Job check_for_nan(void** arguments, Bits largest) {
  const auto* data = static_cast<const Bits*>(host_view(*static_cast<void**>(arguments[0])));
  const std::size_t count = *static_cast<std::size_t*>(arguments[1]);
  return [=] {
    const auto is_nan = [=](Bits bits) { return static_cast<Bits>(bits << 1) >> 1 > largest; };
    if (std::any_of(data, data + count, is_nan)) {
      throw std::runtime_error("checkForNaN: Assertion `!isnan(data)` failed.");
    }
  };
}

Job emulate(const std::string& name, void** arguments) {
  const auto is = [&](const char* part) { return name.find(part) != std::string::npos; };
  if (is("::spin_kernel(")) return spin(arguments);
  if (is("checkForNaN<double>")) return check_for_nan<std::uint64_t>(arguments, 0x7ffULL << 52);
  if (is("checkForNaN<float>")) return check_for_nan<std::uint32_t>(arguments, 0x7f800000);
  if (is("checkForNaN<c10::Half>")) return check_for_nan<std::uint16_t>(arguments, 0x7c00);
  if (is("checkForNaN<c10::BFloat16>")) return check_for_nan<std::uint16_t>(arguments, 0x7f80);
  if (is("checkForNaN<c10::Float8_e5m2>")) return check_for_nan<std::uint8_t>(arguments, 0x7c);
  if (is("checkForNaN<c10::Float8_e4m3fn>")) return check_for_nan<std::uint8_t>(arguments, 0x7e);
  not_emulated("the device code of " + name.substr(0, 300));
}

}  // namespace
}  // namespace emulator

using namespace emulator;

// The names with two underscores are those that nvcc's generated host code calls.
extern "C" {

void** __cudaRegisterFatBinary(void* binary) { return static_cast<void**>(binary); }

// Device code is never loaded, so there is nothing to finish, to free or to hold variables for.
void __cudaRegisterFatBinaryEnd(void** /*binary*/) {}

void __cudaUnregisterFatBinary(void** /*binary*/) {}

void __cudaRegisterVar(void** /*binary*/) {}

char __cudaInitModule(void** /*binary*/) { return 1; }

void __cudaRegisterFunction(void** /*binary*/, const char* function, char* /*device_function*/,
                            const char* name) {
  auto& kernels = immortal<Kernels>();
  const std::lock_guard lock(kernels.mutex);
  kernels.names.emplace_back(function, name);
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t memory, cudaStream_t stream) {
  configuration = {grid, block, memory, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* memory,
                                       cudaStream_t* stream) {
  *grid = configuration.grid;
  *block = configuration.block;
  *memory = configuration.shared_memory;
  *stream = configuration.stream;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* func, dim3 /*gridDim*/, dim3 /*blockDim*/, void** args,
                             size_t /*sharedMem*/, cudaStream_t stream) {
  RETURN_IF_ERROR(use_context());
  if (stream_device(stream) != current_device()) return fail(cudaErrorInvalidResourceHandle);
  return launch(stream, emulate(kernel_name(func), args));
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* func, void** args) {
  return cudaLaunchKernel(func, config->gridDim, config->blockDim, args, 0, config->stream);
}

cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                               size_t memory, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, memory, stream);
}

}  // extern "C"
