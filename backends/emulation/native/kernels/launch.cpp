// Runs one op with CUDA tensors as a CPU kernel, in the order of its stream.
//
// On an idle stream the kernel runs at once, on the calling thread. Otherwise it is queued, and
// the caller needs the op's results before they are computed. Their shapes then come from a dry
// run of the same kernel on scratch tensors, which also raises the errors of bad arguments.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/cuda/EmptyTensor.h>
#include <ATen/record_function.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/hash.h>

#include <memory>
#include <mutex>

#include "emulator.h"
#include "host_tensors.h"

namespace emulator {
namespace {

constexpr std::size_t kMostDryRunsKept = 8192;

thread_local std::uint64_t running_seed = 0;

// The call has passed autograd, autocast, Python's modes and the profiler already.
class BelowDispatch {
  c10::impl::ForceDispatchKeyGuard keys_{c10::default_included_set,
                                         c10::default_excluded_set | c10::autocast_dispatch_keyset |
                                             c10::autograd_dispatch_keyset_with_ADInplaceOrView};
  at::DisableRecordFunctionGuard profiler_;
};

// What a CPU kernel left: its results, and its stand-ins for the call's CUDA tensors.
struct Outcome {
  std::vector<Tensor> operands;
  Stack results;
};

// The CUDA generator's state at a launch. Under capture it points to what each replay sets.
struct Seed {
  at::PhiloxCudaState state;

  std::uint64_t value() const {
    const auto read = [](const void* pointer) {
      return *static_cast<std::uint64_t*>(host_view(pointer));
    };
    const std::uint64_t seed = state.captured_ ? read(state.seed_.ptr) : state.seed_.val;
    const std::uint64_t offset =
        state.captured_ ? read(state.offset_.ptr) + state.offset_intragraph_ : state.offset_.val;
    // The CPU generator uses 32 bits of its seed, so all bits must reach those.
    return c10::twang_mix64(c10::twang_mix64(seed) + offset);
  }
};

bool is_generator(const c10::Argument& argument) {
  const auto optional = argument.type()->cast<c10::OptionalType>();
  return (optional ? optional->getElementType() : argument.type())->kind() ==
         c10::TypeKind::GeneratorType;
}

Seed draw_seed(const Stack& arguments, c10::DeviceIndex device) {
  std::optional<at::Generator> given;
  for (const c10::IValue& argument : arguments) {
    if (argument.isGenerator()) given = argument.toGenerator();
  }
  auto* generator = at::get_generator_or_default<at::CUDAGeneratorImpl>(
      given, at::cuda::detail::getDefaultCUDAGenerator(device));
  const std::lock_guard lock(generator->mutex_);
  return {generator->philox_cuda_state(4)};
}

// The op, with its arguments ready for the CPU.
struct CpuCall {
  c10::OperatorHandle op;
  const Recipe* recipe;
  std::vector<Tensor> operands;
  Stack arguments;

  Outcome run(std::uint64_t seed) const {
    const BelowDispatch below;
    Stack stack = arguments;
    running_seed = seed;
    for (std::size_t place = 0; recipe->is_random && place < stack.size(); ++place) {
      if (is_generator(op.schema().arguments()[place])) stack[place] = cpu_generator(seed);
    }
    const c10::DispatchKeySet cpu(c10::DispatchKey::CPU);
    recipe->equivalent ? recipe->equivalent->callBoxed(op, cpu, &stack)
                       : op.redispatchBoxed(cpu, &stack);
    return {operands, std::move(stack)};
  }
};

Tensor layout_of(const Tensor& tensor) {
  return at::detail::empty_strided_meta(tensor.sizes(), tensor.strides(), tensor.scalar_type());
}

// Keeps an outcome's layouts, and frees its memory.
Outcome layouts_of(const Outcome& outcome) {
  Outcome layouts;
  for (const Tensor& operand : outcome.operands) layouts.operands.push_back(layout_of(operand));
  layouts.results = map_tensors(outcome.results, [&](const Tensor& result) {
    const int place = place_of(result, outcome.operands);
    return place < 0 ? layout_of(result) : layouts.operands[place];
  });
  return layouts;
}

// Writes an outcome to `views`: those of the operands, followed by those of the new results.
void store_all(const Outcome& outcome, const std::vector<Tensor>& views) {
  const BelowDispatch below;
  std::size_t next = 0;
  for (const Tensor& operand : outcome.operands) store(operand, views[next++]);
  for_each_tensor(outcome.results, [&](const Tensor& result) {
    if (place_of(result, outcome.operands) < 0) store(result, views.at(next++));
  });
}

class Launch {
 public:
  Launch(const c10::OperatorHandle& op, const Recipe& recipe, Stack arguments)
      : op_(op),
        recipe_(recipe),
        arguments_(std::move(arguments)),
        device_(find_device()),
        guard_(device_),
        stream_(c10::cuda::getCurrentCUDAStream(device_).stream()) {
    if (recipe.is_random) seed_ = draw_seed(arguments_, device_);
  }

  Stack run() {
    for (;;) {
      Outcome outcome;
      const Job now = [&] { outcome = on_cpu(host_views(operands_)).run(seed_.value()); };
      if (run_if_idle(stream_, now)) return deliver(std::move(outcome));
      if (!recipe_.synchronizes && !has_mask()) {
        if (const auto layouts = cached_dry_run()) return enqueue(*layouts);
      }
      c10::cuda::stream_synchronize(stream_);
    }
  }

 private:
  c10::DeviceIndex find_device() {
    std::optional<c10::Device> device;
    std::optional<c10::Device> other;
    for_each_tensor(arguments_, [&](const Tensor& tensor) {
      if (tensor.is_cuda() && place_of(tensor, operands_) < 0) operands_.push_back(tensor);
      if (tensor.is_cuda() && !device) device = tensor.device();
      const bool is_exempt = tensor.is_cpu() && (tensor.dim() == 0 || recipe_.takes_cpu_tensors);
      if (tensor.device() != device && !is_exempt) other = tensor.device();
    });
    // What an op writes, or indexes into, is never exempt.
    const c10::IValue& first = arguments_.at(0);
    if ((recipe_.is_in_place || recipe_.takes_cpu_tensors) && first.isTensor() &&
        first.toTensor().is_cpu()) {
      other = at::kCPU;
    }
    TORCH_CHECK(!device || !other,
                "Expected all tensors to be on the same device, but found at least two devices, ",
                *device, " and ", *other, "! (in ", op_.schema().name(), ")");
    for (const c10::IValue& argument : arguments_) {
      if (!device && argument.isDevice()) device = argument.toDevice();
    }
    return device && device->has_index() ? device->index() : c10::cuda::current_device();
  }

  // Indexing by a mask has to count it first.
  bool has_mask() const {
    bool found = false;
    for (const c10::IValue& argument : arguments_) {
      if (recipe_.is_in_place || !argument.isOptionalTensorList()) continue;
      for_each_tensor({argument}, [&](const Tensor& index) { found |= index.itemsize() == 1; });
    }
    return found;
  }

  CpuCall on_cpu(std::vector<Tensor> stand_ins, bool for_later = false) const {
    Stack arguments = map_tensors(arguments_, [&](const Tensor& tensor) {
      if (tensor.is_cuda()) return stand_ins[place_of(tensor, operands_)];
      // A launch reads CPU tensors at once. Nothing can change a wrapped Python number.
      if (!for_later || tensor.unsafeGetTensorImpl()->is_wrapped_number()) return tensor;
      const BelowDispatch below;
      return tensor.clone();
    });
    for (c10::IValue& argument : arguments) {
      if (argument.isDevice()) argument = c10::Device(at::kCPU);
    }
    return {op_, &recipe_, std::move(stand_ins), std::move(arguments)};
  }

  // Resizes out= arguments and allocates new results. Adds the latter to `written`.
  Stack allocate(const Outcome& outcome, std::vector<Tensor>& written) const {
    for (std::size_t place = 0; place < operands_.size(); ++place) {
      const Tensor& wanted = outcome.operands[place];
      const Tensor& operand = operands_[place];
      if (wanted.sizes() == operand.sizes() && wanted.strides() == operand.strides()) continue;
      const BelowDispatch below;
      const auto span = at::detail::computeStorageNbytes(wanted.sizes(), wanted.strides(), 1);
      operand.resize_({static_cast<std::int64_t>(span)});
      operand.as_strided_(wanted.sizes(), wanted.strides());
    }
    return map_tensors(outcome.results, [&](const Tensor& result) {
      const int place = place_of(result, outcome.operands);
      if (place >= 0) return operands_[place];
      return written.emplace_back(at::detail::empty_strided_cuda(
          result.sizes(), result.strides(), result.scalar_type(), c10::Device(at::kCUDA, device_)));
    });
  }

  Stack deliver(Outcome outcome) const {
    std::vector<Tensor> written = operands_;
    Stack results = allocate(outcome, written);
    const Job finish = [outcome = std::move(outcome), views = host_views(written)] {
      store_all(outcome, views);
    };
    if (!run_if_idle(stream_, finish)) C10_CUDA_CHECK(launch(stream_, finish));
    return results;
  }

  Stack enqueue(const Outcome& layouts) const {
    std::vector<Tensor> written = operands_;
    Stack results = allocate(layouts, written);
    C10_CUDA_CHECK(launch(stream_, [call = on_cpu(host_views(operands_), /*for_later=*/true),
                                    views = host_views(written),
                                    seed = seed_] { store_all(call.run(seed.value()), views); }));
    return results;
  }

  // Some kernels refuse zeros, as in an integer division. If one refuses ones too, either the
  // arguments are wrong or it needs real values, and only a real run can tell.
  std::shared_ptr<const Outcome> dry_run() const {
    for (const int value : {0, 1}) {
      try {
        const BelowDispatch below;
        std::vector<Tensor> scratch;
        scratch.reserve(operands_.size());
        for (const Tensor& operand : operands_) scratch.push_back(filled_like(operand, value));
        return std::make_shared<Outcome>(layouts_of(on_cpu(std::move(scratch)).run(0)));
      } catch (const std::exception&) {
        continue;
      }
    }
    return nullptr;
  }

  std::shared_ptr<const Outcome> cached_dry_run() const {
    static std::mutex mutex;
    static auto& kept = *new std::unordered_map<std::string, std::shared_ptr<const Outcome>>;
    const std::string key = signature();
    {
      const std::lock_guard lock(mutex);
      if (const auto found = kept.find(key); found != kept.end()) return found->second;
    }
    auto layouts = dry_run();
    const std::lock_guard lock(mutex);
    if (kept.size() >= kMostDryRunsKept) kept.clear();
    if (layouts) kept[key] = layouts;
    return layouts;
  }

  // All that decides the layouts of the results.
  std::string signature() const {
    std::string key;
    const auto add = [&](auto... values) {
      (key.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
    };
    const std::function<void(const c10::IValue&)> describe = [&](const c10::IValue& value) {
      add(value.isNone(), value.isTensor(), value.isInt(), value.isDouble());
      if (value.isTensor() && value.toTensor().defined()) {
        const Tensor& tensor = value.toTensor();
        add(place_of(tensor, operands_), tensor.scalar_type(), tensor.dim(),
            tensor.unsafeGetTensorImpl()->is_wrapped_number());
        for (std::int64_t dim = 0; dim < tensor.dim(); ++dim)
          add(tensor.size(dim), tensor.stride(dim));
      } else if (value.isList()) {
        add(value.toListRef().size());
        for (const c10::IValue& item : value.toListRef()) describe(item);
      } else if (value.isInt() || value.isBool()) {
        add(value.isInt() ? value.toInt() : value.toBool());
      } else if (value.isDouble() && !recipe_.is_in_place) {  // A step size changes every step.
        add(value.toDouble());
      } else if (value.isString()) {
        key += value.toStringRef();
      }
    };
    add(reinterpret_cast<std::uintptr_t>(&recipe_), c10::get_default_dtype_as_scalartype());
    for (const c10::IValue& argument : arguments_) describe(argument);
    return key;
  }

  const c10::OperatorHandle& op_;
  const Recipe& recipe_;
  const Stack arguments_;
  // The call's CUDA tensors, each once.
  std::vector<Tensor> operands_;
  const c10::DeviceIndex device_;
  const c10::cuda::CUDAGuard guard_;
  cudaStream_t stream_;
  Seed seed_{};
};

}  // namespace

std::uint64_t op_seed() { return running_seed; }

at::Generator cpu_generator(std::uint64_t seed) { return at::detail::createCPUGenerator(seed); }

void launch_op(const c10::OperatorHandle& op, const Recipe& recipe, Stack& stack) {
  const std::size_t count = op.schema().arguments().size();
  for (c10::IValue& result : Launch(op, recipe, torch::jit::pop(stack, count)).run()) {
    stack.push_back(std::move(result));
  }
}

}  // namespace emulator
