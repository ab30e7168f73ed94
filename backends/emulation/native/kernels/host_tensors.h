// CPU tensors that stand for CUDA tensors.
#pragma once

#include <c10/util/FunctionRef.h>

#include <vector>

#include "kernels.h"

namespace emulator {

// Each defined tensor of a stack, those in lists too.
void for_each_tensor(const Stack& stack, c10::function_ref<void(const Tensor&)> visit);
Stack map_tensors(const Stack& stack, c10::function_ref<Tensor(const Tensor&)> change);

// The place of this very tensor in the list, or -1.
int place_of(const Tensor& tensor, const std::vector<Tensor>& tensors);

// CPU tensors on the memory of CUDA tensors. They do not keep it allocated: if torch's allocator
// hands a block out again while a kernel that uses it is pending, the two collide as on hardware.
std::vector<Tensor> host_views(const std::vector<Tensor>& tensors);

// A CPU tensor with the layout of `tensor`, in which every element is `value`.
Tensor filled_like(const Tensor& tensor, int value);

// Writes a CPU kernel's result to the view of its CUDA tensor, unless it is there already.
void store(const Tensor& result, const Tensor& view);

}  // namespace emulator
