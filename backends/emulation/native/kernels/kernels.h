// ATen's CUDA kernels, replaced by its CPU kernels on the same memory.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/boxing/KernelFunction.h>
#include <ATen/core/stack.h>

#include <cstdint>
#include <string>
#include <unordered_map>

namespace emulator {

using at::Tensor;
using OptionalTensor = std::optional<Tensor>;
using torch::jit::Stack;

// For ops that have no CPU kernel, or one that does less: a function of CPU tensors with the op's
// signature, by the op's name.
using Equivalents = std::unordered_map<std::string, c10::KernelFunction>;

#define EQUIVALENT(function) c10::KernelFunction::makeFromUnboxedFunction(TORCH_FN(function))

void add_attention(Equivalents& equivalents);
void add_layers(Equivalents& equivalents);

// The seed of the op that this thread is running, drawn from the CUDA generator at its launch.
std::uint64_t op_seed();
at::Generator cpu_generator(std::uint64_t seed);

// How an op with CUDA tensors is run.
struct Recipe {
  std::optional<c10::KernelFunction> equivalent;
  // The shapes of its results depend on values, so it waits for its stream, as on hardware.
  bool synchronizes = false;
  bool is_random = false;
  bool is_in_place = false;
  bool takes_cpu_tensors = false;
};

// Runs the op on the current stream of its tensors' device, and leaves its results on the stack.
void launch_op(const c10::OperatorHandle& op, const Recipe& recipe, Stack& stack);

// CUDA computes 16-bit floats in 32 bits.
inline Tensor widened(const Tensor& tensor) {
  return tensor.scalar_type() == at::kDouble ? tensor : tensor.to(at::kFloat);
}

inline bool is_given(const OptionalTensor& tensor) { return tensor && tensor->defined(); }

}  // namespace emulator
