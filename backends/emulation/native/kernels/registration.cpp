// Replaces the CUDA kernel of each of ATen's ops, when this library is loaded.
#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <algorithm>
#include <mutex>
#include <set>

#include "emulator.h"
#include "host_tensors.h"

namespace emulator {
namespace {

using c10::DispatchKey;
using c10::OperatorHandle;
using Names = std::set<std::string>;
using Kernel = std::function<void(const OperatorHandle&, Stack&)>;

// Like views, these run no device code, so torch's own kernels serve.
const Names kHostOnly = {
    "_efficientzerotensor",
    "_fused_sdp_choice",
    "_local_scalar_dense",
    "_use_miopen_ctc_loss",
    "empty",
    "empty_strided",
    "is_set_to",
    "record_stream",
    "resize_",
    "set_",
};
// These have one kernel for all devices, which goes to cuDNN or to device code directly.
const Names kAlsoReplaced = {"_convolution", "convolution", "convolution_backward", "copy_"};
// The shapes of their results depend on values, though they have no tag that says so.
const Names kSynchronizing = {"_padded_dense_to_jagged_forward", "repeat_interleave"};
const Names kTakingCpuTensors = {"_ctc_loss", "_ctc_loss_backward", "_index_put_impl_", "index"};
const Names kRecurrent = {"gru", "lstm", "rnn_relu", "rnn_tanh"};
// These make sparse tensors, or run device code of their own on them.
const Names kSparse = {
    "_coalesce", "_sparse_sum_backward", "_to_sparse", "add", "add_", "addmm",
    "bmm",       "index_select",         "mm",         "mul", "mul_", "sparse_mask",
};

class Boxed final : public c10::OperatorKernel {
 public:
  explicit Boxed(Kernel kernel) : kernel_(std::move(kernel)) {}
  void operator()(const OperatorHandle& op, c10::DispatchKeySet /*keys*/, Stack* stack) {
    kernel_(op, *stack);
  }

 private:
  Kernel kernel_;
};

Stack arguments_of(const OperatorHandle& op, const Stack& stack) {
  return torch::jit::last(stack, op.schema().arguments().size()).vec();
}

// The kernel that an op has for all devices, which dispatches each of its steps.
void run_generic(const OperatorHandle& op, Stack& stack) {
  op.callBoxedForDispatchKey(DispatchKey::CompositeExplicitAutograd, stack);
}

bool spans_devices(const Stack& arguments) {
  std::optional<c10::Device> first;
  bool differ = false;
  for (const c10::IValue& argument : arguments) {
    if (!argument.isList()) continue;
    for_each_tensor({argument}, [&](const Tensor& tensor) {
      if (!first) first = tensor.device();
      differ |= tensor.device() != *first;
    });
  }
  return differ;
}

// torch's own code makes all copies that CUDA makes by memcpy, and so decides when they block.
void copy(const OperatorHandle& op, Stack& stack) {
  static const Recipe recipe{.is_in_place = true};
  const Stack arguments = arguments_of(op, stack);
  const Tensor& to = arguments[0].toTensor();
  const Tensor& from = arguments[1].toTensor();
  const bool is_memcpy = to.dtype() == from.dtype() && to.sizes() == from.sizes() &&
                         to.is_contiguous() && from.is_contiguous() &&
                         to.is_conj() == from.is_conj() && to.is_neg() == from.is_neg();
  if (is_memcpy || to.device() != from.device()) return run_generic(op, stack);
  launch_op(op, recipe, stack);
}

// cuDNN's RNNs are called without the dispatcher. torch's own cells take their place.
void run_without_cudnn(const OperatorHandle& op, Stack& stack) {
  static std::mutex mutex;
  static int callers = 0;
  static bool was_enabled = false;
  {
    const std::lock_guard lock(mutex);
    if (callers++ == 0) was_enabled = at::globalContext().userEnabledCuDNN();
    at::globalContext().setUserEnabledCuDNN(false);
  }
  const auto restore = c10::make_scope_exit([] {
    const std::lock_guard lock(mutex);
    if (--callers == 0) at::globalContext().setUserEnabledCuDNN(was_enabled);
  });
  op.callBoxedForDispatchKey(DispatchKey::CompositeImplicitAutograd, stack);
}

// How many elements a sparse result has depends on values, so these ops go by the host.
void run_sparse(const OperatorHandle& op, Stack& stack) {
  const at::AutoDispatchBelowADInplaceOrView below;
  std::vector<Tensor> operands;
  std::vector<Tensor> copies;
  const Stack arguments = torch::jit::pop(stack, op.schema().arguments().size());
  Stack on_cpu = map_tensors(arguments, [&](const Tensor& tensor) {
    if (!tensor.is_cuda()) return tensor;
    if (place_of(tensor, operands) < 0) {
      operands.push_back(tensor);
      copies.push_back(tensor.cpu());
    }
    return copies[place_of(tensor, operands)];
  });
  op.callBoxed(on_cpu);
  const Stack results = map_tensors(on_cpu, [&](const Tensor& result) {
    const int place = place_of(result, copies);
    if (place < 0) return result.to(operands[0].device());
    const Tensor& written = operands[place];
    if (!written.is_sparse()) written.resize_(result.sizes());
    return written.copy_(result);
  });
  stack.insert(stack.end(), results.begin(), results.end());
}

bool is_view(const OperatorHandle& op) {
  const auto& results = op.schema().returns();
  return !results.empty() && results[0].alias_info() && !results[0].alias_info()->isWrite();
}

bool runs_on_cpu(const OperatorHandle& op) {
  return std::ranges::any_of(std::array{DispatchKey::CPU, DispatchKey::CompositeExplicitAutograd,
                                        DispatchKey::CompositeExplicitAutogradNonFunctional,
                                        DispatchKey::CompositeImplicitAutograd},
                             [&](DispatchKey key) { return op.hasKernelForDispatchKey(key); });
}

Recipe recipe_for(const OperatorHandle& op, const std::string& name) {
  const bool gives_values = std::ranges::any_of(op.schema().returns(), [](const auto& result) {
    return result.type()->str().find("Tensor") == std::string::npos;
  });
  // For `index`, that is so only with a mask.
  const bool is_dynamic = op.hasTag(at::Tag::dynamic_output_shape) && name != "index";
  return {
      .equivalent = std::nullopt,
      .synchronizes = gives_values || is_dynamic || kSynchronizing.contains(name),
      .is_random = op.hasTag(at::Tag::nondeterministic_seeded) && !name.ends_with("_backward"),
      .is_in_place = name.ends_with('_') && !name.ends_with("__"),
      .takes_cpu_tensors = kTakingCpuTensors.contains(name) || name.starts_with("_foreach_"),
  };
}

Kernel dense_kernel(const OperatorHandle& op, const std::string& name,
                    const Equivalents& equivalents) {
  if (name == "copy_") return copy;
  if (name == "_use_cudnn_ctc_loss") {
    return [](const OperatorHandle& asked, Stack& stack) {
      torch::jit::drop(stack, asked.schema().arguments().size());
      stack.emplace_back(false);
    };
  }
  Recipe recipe = recipe_for(op, name);
  if (const auto found = equivalents.find(c10::toString(op.operator_name()));
      found != equivalents.end()) {
    recipe.equivalent = found->second;
    recipe.synchronizes = false;
  } else if (!runs_on_cpu(op)) {
    return [](const OperatorHandle& asked, Stack& /*stack*/) {
      throw std::runtime_error(
          own_fault(c10::toString(asked.operator_name()) + " is not emulated"));
    };
  }
  return [recipe, is_foreach = name.starts_with("_foreach_")](const OperatorHandle& asked,
                                                              Stack& stack) {
    if (is_foreach && spans_devices(arguments_of(asked, stack))) return run_generic(asked, stack);
    launch_op(asked, recipe, stack);
  };
}

class IgnoreWarnings final : public c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

bool replace_kernels() {
  IgnoreWarnings ignore;  // The dispatcher warns that kernels are being replaced.
  const c10::WarningUtils::WarningHandlerGuard quiet(&ignore);
  // Never destroyed: other threads may still be running ops when the process exits.
  static auto& library =
      *new torch::Library(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  Equivalents equivalents;
  add_attention(equivalents);
  add_layers(equivalents);

  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& full : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(full);
    if (!op || !full.name.starts_with("aten::")) continue;
    const std::string name = full.name.substr(std::size("aten::") - 1);
    const auto replace = [&](DispatchKey key, Kernel kernel) {
      auto boxed =
          torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Boxed>(std::move(kernel)));
      library.impl(c10::toString(full).c_str(), torch::dispatch(key, std::move(boxed)));
    };
    const bool has_own = op->hasKernelForDispatchKey(DispatchKey::CUDA);
    if (kRecurrent.contains(name)) {
      replace(DispatchKey::CUDA, run_without_cudnn);
      replace(DispatchKey::AutogradCUDA, run_without_cudnn);
    } else if (name == "_to_sparse" && has_own) {
      replace(DispatchKey::CUDA, run_sparse);
    } else if ((has_own && !is_view(*op) && !kHostOnly.contains(name)) ||
               (kAlsoReplaced.contains(name) && full.overload_name.empty())) {
      replace(DispatchKey::CUDA, dense_kernel(*op, name, equivalents));
    }
    if (kSparse.contains(name) && op->hasKernelForDispatchKey(DispatchKey::SparseCUDA)) {
      replace(DispatchKey::SparseCUDA, run_sparse);
    }
  }
  return true;
}

const bool replaced = replace_kernels();

}  // namespace
}  // namespace emulator
