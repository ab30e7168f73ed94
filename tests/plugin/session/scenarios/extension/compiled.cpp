// A c10d::Backend that sums through the store, and lacks every other call.
#include <pybind11/chrono.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <torch/csrc/utils/pybind.h>

namespace {

using StorePointer = c10::intrusive_ptr<c10d::Store>;

struct Done : c10d::Work {
  Done() { finish(); }
};

struct Compiled : c10d::Backend {
  Compiled(StorePointer store, int rank, int size) : Backend(rank, size), store(std::move(store)) {}

  const std::string getBackendName() const override { return "compiled"; }

  c10::intrusive_ptr<c10d::Work> allreduce(
      std::vector<at::Tensor>& tensors, const c10d::AllreduceOptions& options) override {
    TORCH_CHECK(options.reduceOp == c10d::ReduceOp::SUM, "compiled does not support this op");
    auto own = tensors.at(0).contiguous();
    auto bytes = static_cast<const uint8_t*>(own.const_data_ptr());
    auto call = std::to_string(calls++) + "/";
    store->set(call + std::to_string(rank_), std::vector<uint8_t>(bytes, bytes + own.nbytes()));
    tensors[0].zero_();
    for (int peer = 0; peer < size_; peer++) {
      auto part = store->get(call + std::to_string(peer));
      tensors[0].add_(at::from_blob(part.data(), own.sizes(), own.options()));
    }
    return c10::make_intrusive<Done>();
  }

  c10::intrusive_ptr<c10d::Work> barrier(const c10d::BarrierOptions&) override {
    std::vector<at::Tensor> token{at::zeros({1})};
    return allreduce(token, {});
  }

  StorePointer store;
  int calls = 0;
};

c10::intrusive_ptr<c10d::Backend> create(
    const StorePointer& store, int rank, int size, std::chrono::duration<float>) {
  return c10::make_intrusive<Compiled>(store, rank, size);
}

}  // namespace

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("create", &create);
  py::module::import("torch.distributed")
      .attr("Backend")
      .attr("register_backend")("compiled", module.attr("create"), py::arg("devices") = "cpu");
}
