#include "host_tensors.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>

#include <cstring>
#include <map>

#include "emulator.h"

namespace emulator {
namespace {

bool holds_tensors(const c10::IValue& value) {
  return value.isTensorList() || value.isOptionalTensorList();
}

bool is_tensor(const c10::IValue& value) { return value.isTensor() && value.toTensor().defined(); }

std::size_t span_bytes(const Tensor& tensor) {
  return at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
}

// Resizable, because a CPU kernel may grow an out= argument. It then moves to host memory.
c10::Storage host_storage(const c10::Storage& storage) {
  c10::DataPtr data(host_view(storage.data_ptr().get()), at::kCPU);
  return {c10::Storage::use_byte_size_t(), storage.nbytes(), std::move(data),
          c10::GetCPUAllocator(), /*resizable=*/true};
}

void copy_flags(const Tensor& from, const Tensor& to) {
  if (from.is_conj()) to._set_conj(true);
  if (from.is_neg()) to._set_neg(true);
}

}  // namespace

void for_each_tensor(const Stack& stack, c10::function_ref<void(const Tensor&)> visit) {
  for (const c10::IValue& value : stack) {
    if (is_tensor(value)) visit(value.toTensor());
    if (!holds_tensors(value)) continue;
    for (const c10::IValue& item : value.toListRef()) {
      if (is_tensor(item)) visit(item.toTensor());
    }
  }
}

Stack map_tensors(const Stack& stack, c10::function_ref<Tensor(const Tensor&)> change) {
  Stack changed = stack;
  for (c10::IValue& value : changed) {
    if (is_tensor(value)) value = change(value.toTensor());
    if (!holds_tensors(value)) continue;
    c10::impl::GenericList list(value.toList().elementType());
    for (const c10::IValue& item : value.toListRef()) {
      list.push_back(is_tensor(item) ? change(item.toTensor()) : item);
    }
    value = list;
  }
  return changed;
}

int place_of(const Tensor& tensor, const std::vector<Tensor>& tensors) {
  for (int place = 0; place < std::ssize(tensors); ++place) {
    if (tensors[place].is_same(tensor)) return place;
  }
  return -1;
}

std::vector<Tensor> host_views(const std::vector<Tensor>& tensors) {
  // Views of one storage share one here too, since ATen checks for overlap by storage.
  std::map<const c10::StorageImpl*, c10::Storage> storages;
  std::vector<Tensor> views;
  views.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    c10::Storage& storage = storages[tensor.storage().unsafeGetStorageImpl()];
    if (!storage) storage = host_storage(tensor.storage());
    // FSDP frees storages under their tensors.
    TORCH_CHECK(tensor.numel() == 0 || storage.data() != nullptr,
                "The tensor has a non-zero number of elements, but its data is not allocated yet.");
    Tensor view = at::detail::make_tensor<c10::TensorImpl>(
        c10::Storage(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), tensor.dtype());
    view.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(),
                                                      tensor.storage_offset());
    copy_flags(tensor, view);
    views.push_back(std::move(view));
  }
  return views;
}

Tensor filled_like(const Tensor& tensor, int value) {
  Tensor made =
      at::detail::empty_strided_cpu(tensor.sizes(), tensor.strides(), tensor.scalar_type());
  if (made.numel() > 0) std::memset(made.data_ptr(), 0, span_bytes(made));
  if (value != 0) made.fill_(value);
  copy_flags(tensor, made);
  return made;
}

void store(const Tensor& result, const Tensor& view) {
  if (result.sizes() != view.sizes() || result.dtype() != view.dtype()) {
    throw std::runtime_error(own_fault("the shape of a queued op's result depends on its values"));
  }
  if (result.numel() == 0 || result.const_data_ptr() == view.const_data_ptr()) return;
  if (result.strides() == view.strides() && !result.is_conj() && !result.is_neg()) {
    std::memcpy(view.data_ptr(), result.const_data_ptr(), span_bytes(result));
  } else {
    view.copy_(result);
  }
}

}  // namespace emulator
