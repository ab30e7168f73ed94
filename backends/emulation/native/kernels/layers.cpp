// Ops behind torch.nn's layers that exist only for CUDA, or that do more there than on the CPU.
#include <ATen/ops/_log_softmax.h>
#include <ATen/ops/_log_softmax_backward_data.h>
#include <ATen/ops/_softmax.h>
#include <ATen/ops/_softmax_backward_data.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/grid_sampler_2d.h>
#include <ATen/ops/grid_sampler_2d_backward.h>
#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/native_batch_norm_backward.h>
#include <ATen/ops/zeros_like.h>

#include <numeric>

#include "kernels.h"

namespace emulator {
namespace {

using Two = std::tuple<Tensor, Tensor>;
using Three = std::tuple<Tensor, Tensor, Tensor>;
using Four = std::tuple<Tensor, Tensor, Tensor, Tensor>;

// The CPU's kernel would draw from the CPU's generator.
Two dropout(const Tensor& input, double p, std::optional<bool> train) {
  const double keep = train.value_or(true) ? 1 - p : 1;
  const Tensor mask = at::empty_like(input, at::kBool).bernoulli_(keep, cpu_generator(op_seed()));
  return {input.mul(mask).mul_(keep > 0 ? 1 / keep : 0), mask};
}

// Only CUDA's softmax can take 16 bits and give 32.
template <Tensor (*softmax)(const Tensor&, int64_t, bool)>
Tensor softmax_forward(const Tensor& input, int64_t dim, bool half_to_float) {
  return softmax(half_to_float ? widened(input) : input, dim, false);
}

template <Tensor (*backward)(const Tensor&, const Tensor&, int64_t, at::ScalarType)>
Tensor softmax_backward(const Tensor& gradient, const Tensor& output, int64_t dim,
                        at::ScalarType input_type) {
  return backward(gradient, output, dim, gradient.scalar_type()).to(input_type);
}

Tensor product_as(const Tensor& left, const Tensor& right, at::ScalarType type) {
  return widened(left).matmul(widened(right)).to(type);
}

Tensor add_product_as(const Tensor& addend, const Tensor& left, const Tensor& right,
                      at::ScalarType type, const at::Scalar& beta, const at::Scalar& alpha) {
  const Tensor wide = widened(addend);
  return (left.dim() == 2 ? wide.addmm(widened(left), widened(right), beta, alpha)
                          : wide.baddbmm(widened(left), widened(right), beta, alpha))
      .to(type);
}

Two rms_norm_backward(const Tensor& gradient, const Tensor& input, at::IntArrayRef shape,
                      const Tensor& rstd, const OptionalTensor& weight,
                      std::array<bool, 2> wanted) {
  const int64_t width = c10::multiply_integers(shape);
  const Tensor scale = widened(rstd).reshape({-1, 1});
  const Tensor normal = widened(input).reshape({-1, width}).mul(scale);
  const Tensor incoming = widened(gradient).reshape({-1, width});
  const Tensor weighted = is_given(weight) ? incoming.mul(weight->flatten()) : incoming;
  const Tensor of_input = weighted.sub(normal.mul(weighted.mul(normal).mean(-1, true))).mul_(scale);
  return {of_input.reshape(input.sizes()).to(input.scalar_type()),
          wanted[1] && is_given(weight)
              ? incoming.mul(normal).sum(0).reshape(shape).to(weight->scalar_type())
              : Tensor()};
}

// cuDNN's

Four cudnn_batch_norm(const Tensor& input, const Tensor& weight, const OptionalTensor& bias,
                      const OptionalTensor& mean, const OptionalTensor& variance, bool training,
                      double momentum, double epsilon) {
  return std::tuple_cat(
      at::native_batch_norm(input, weight, bias, mean, variance, training, momentum, epsilon),
      std::tuple(at::empty({0}, at::kByte)));
}

Three cudnn_batch_norm_backward(const Tensor& input, const Tensor& gradient, const Tensor& weight,
                                const OptionalTensor& mean, const OptionalTensor& variance,
                                const OptionalTensor& saved_mean,
                                const OptionalTensor& saved_invstd, double epsilon,
                                const Tensor& /*reserve*/) {
  return at::native_batch_norm_backward(gradient, input, weight, mean, variance, saved_mean,
                                        saved_invstd, true, epsilon, {true, true, true});
}

// cuDNN samples bilinearly, pads with zeros and aligns corners.
Tensor cudnn_grid_sampler(const Tensor& input, const Tensor& grid) {
  return at::grid_sampler_2d(input, grid, 0, 0, true);
}

Two cudnn_grid_sampler_backward(const Tensor& input, const Tensor& grid, const Tensor& gradient) {
  return at::grid_sampler_2d_backward(gradient, input, grid, 0, 0, true, {true, true});
}

// The weights stay where they are, since torch's own cells take them one by one.
Tensor flatten_rnn_weights(at::TensorList weights, int64_t /*stride*/, int64_t /*input_size*/,
                           int64_t /*mode*/, int64_t /*hidden_size*/, int64_t /*proj_size*/,
                           int64_t /*layers*/, bool /*batch_first*/, bool /*bidirectional*/) {
  std::vector<Tensor> flat;
  for (const Tensor& weight : weights) flat.push_back(weight.flatten());
  return at::cat(flat);
}

// The steps of SyncBatchNorm

std::vector<int64_t> all_but_channels(const Tensor& input) {
  std::vector<int64_t> dims(input.dim());
  std::iota(dims.begin(), dims.end(), 0);
  dims.erase(dims.begin() + 1);
  return dims;
}

Tensor along_channels(const Tensor& values, const Tensor& input) {
  std::vector<int64_t> shape(input.dim(), 1);
  shape[1] = -1;
  return widened(values).reshape(shape);
}

Two batch_norm_stats(const Tensor& input, double epsilon) {
  const auto dims = all_but_channels(input);
  return {widened(input).mean(dims), widened(input).var(dims, false, false).add_(epsilon).rsqrt_()};
}

Two gather_stats(const Tensor& /*input*/, const Tensor& means, const Tensor& invstds,
                 const OptionalTensor& running_mean, const OptionalTensor& running_variance,
                 double momentum, double epsilon, const Tensor& counts) {
  const Tensor count = counts.to(means.scalar_type()).reshape({-1, 1});
  const Tensor total = count.sum();
  const Tensor mean = means.mul(count).sum(0).div_(total);
  // A rank with no samples sends zeros.
  const Tensor variances = invstds.pow(-2).sub_(epsilon).masked_fill_(count.eq(0), 0);
  const Tensor squares = variances.add(means.sub(mean).square_()).mul_(count).sum(0);
  if (is_given(running_mean)) running_mean->mul_(1 - momentum).add_(mean, momentum);
  if (is_given(running_variance))
    running_variance->mul_(1 - momentum).add_(squares.div(total.sub(1)), momentum);
  return {mean, squares.div(total).add_(epsilon).rsqrt_()};
}

Tensor batch_norm_elements(const Tensor& input, const OptionalTensor& weight,
                           const OptionalTensor& bias, const Tensor& mean, const Tensor& invstd,
                           double /*epsilon*/) {
  const Tensor output =
      widened(input).sub(along_channels(mean, input)).mul_(along_channels(invstd, input));
  if (is_given(weight)) output.mul_(along_channels(*weight, input));
  if (is_given(bias)) output.add_(along_channels(*bias, input));
  return output.to(input.scalar_type());
}

Four batch_norm_backward_sums(const Tensor& gradient, const Tensor& input, const Tensor& mean,
                              const Tensor& invstd, const OptionalTensor& weight,
                              bool /*for_input*/, bool for_weight, bool for_bias) {
  const auto dims = all_but_channels(input);
  const Tensor sum = widened(gradient).sum(dims);
  const Tensor centred_sum =
      widened(input).sub(along_channels(mean, input)).mul_(gradient).sum(dims);
  const auto type = is_given(weight) ? weight->scalar_type() : sum.scalar_type();
  return {sum, centred_sum, for_weight ? centred_sum.mul(invstd).to(type) : Tensor(),
          for_bias ? sum.to(type) : Tensor()};
}

Tensor batch_norm_backward_elements(const Tensor& gradient, const Tensor& input, const Tensor& mean,
                                    const Tensor& invstd, const OptionalTensor& weight,
                                    const Tensor& sum, const Tensor& centred_sum,
                                    const Tensor& counts) {
  const Tensor total = counts.sum();
  const Tensor slope = along_channels(invstd.square().mul_(centred_sum).div_(total), input);
  const Tensor centred = widened(input).sub(along_channels(mean, input));
  return widened(gradient)
      .sub(along_channels(sum.div(total), input))
      .sub_(centred.mul_(slope))
      .mul_(along_channels(is_given(weight) ? invstd.mul(*weight) : invstd, input))
      .to(input.scalar_type());
}

// The cells of recurrent layers. The last result is what the backward pass needs.

Tensor biased(const Tensor& gates, const OptionalTensor& bias) {
  return is_given(bias) ? gates.add(*bias) : gates;
}

Tensor sigmoid_slope(const Tensor& output) { return output.sub(output.square()); }

Tensor tanh_slope(const Tensor& output) { return output.square().neg_().add_(1); }

Three lstm_cell(const Tensor& of_input, const Tensor& of_hidden, const Tensor& cell,
                const OptionalTensor& input_bias, const OptionalTensor& hidden_bias) {
  const Tensor gates = biased(of_input, input_bias).add(biased(of_hidden, hidden_bias));
  const auto gate = gates.chunk(4, 1);
  const Tensor next = gate[1].sigmoid_().mul(cell).addcmul_(gate[0].sigmoid_(), gate[2].tanh_());
  return {gate[3].sigmoid_().mul(next.tanh()), next, gates};
}

Three lstm_cell_backward(const OptionalTensor& of_hidden, const OptionalTensor& of_cell,
                         const Tensor& cell, const Tensor& next, const Tensor& gates,
                         bool has_bias) {
  const auto gate = gates.chunk(4, 1);
  const Tensor incoming = is_given(of_hidden) ? *of_hidden : at::zeros_like(next);
  const Tensor of_next = biased(incoming.mul(gate[3]).mul_(tanh_slope(next.tanh())), of_cell);
  const Tensor of_gates = at::cat({of_next.mul(gate[2]).mul_(sigmoid_slope(gate[0])),
                                   of_next.mul(cell).mul_(sigmoid_slope(gate[1])),
                                   of_next.mul(gate[0]).mul_(tanh_slope(gate[2])),
                                   incoming.mul(next.tanh()).mul_(sigmoid_slope(gate[3]))},
                                  1);
  return {of_gates, of_next.mul(gate[1]), has_bias ? of_gates.sum(0) : Tensor()};
}

Two gru_cell(const Tensor& of_input, const Tensor& of_hidden, const Tensor& hidden,
             const OptionalTensor& input_bias, const OptionalTensor& hidden_bias) {
  const auto x = biased(of_input, input_bias).chunk(3, 1);
  const auto h = biased(of_hidden, hidden_bias).chunk(3, 1);
  const Tensor reset = x[0].add(h[0]).sigmoid_();
  const Tensor update = x[1].add(h[1]).sigmoid_();
  const Tensor candidate = x[2].addcmul(reset, h[2]).tanh_();
  return {candidate.addcmul(update, hidden.sub(candidate)),
          at::cat({reset, update, candidate, hidden, h[2]}, 1)};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> gru_cell_backward(const Tensor& incoming,
                                                                     const Tensor& saved,
                                                                     bool has_bias) {
  const auto parts = saved.chunk(5, 1);
  const Tensor &reset = parts[0], &update = parts[1], &candidate = parts[2];
  const Tensor of_candidate = incoming.sub(incoming.mul(update)).mul_(tanh_slope(candidate));
  const Tensor of_update = incoming.mul(parts[3].sub(candidate)).mul_(sigmoid_slope(update));
  const Tensor of_reset = of_candidate.mul(parts[4]).mul_(sigmoid_slope(reset));
  const Tensor of_input = at::cat({of_reset, of_update, of_candidate}, 1);
  const Tensor of_hidden = at::cat({of_reset, of_update, of_candidate.mul(reset)}, 1);
  return {of_input, of_hidden, incoming.mul(update), has_bias ? of_input.sum(0) : Tensor(),
          has_bias ? of_hidden.sum(0) : Tensor()};
}

}  // namespace

void add_layers(Equivalents& equivalents) {
  equivalents.insert({
      {"aten::native_dropout", EQUIVALENT(dropout)},
      {"aten::_softmax", EQUIVALENT(softmax_forward<at::_softmax>)},
      {"aten::_log_softmax", EQUIVALENT(softmax_forward<at::_log_softmax>)},
      {"aten::_softmax_backward_data", EQUIVALENT(softmax_backward<at::_softmax_backward_data>)},
      {"aten::_log_softmax_backward_data",
       EQUIVALENT(softmax_backward<at::_log_softmax_backward_data>)},
      {"aten::mm.dtype", EQUIVALENT(product_as)},
      {"aten::bmm.dtype", EQUIVALENT(product_as)},
      {"aten::addmm.dtype", EQUIVALENT(add_product_as)},
      {"aten::baddbmm.dtype", EQUIVALENT(add_product_as)},
      {"aten::_fused_rms_norm_backward", EQUIVALENT(rms_norm_backward)},
      {"aten::cudnn_batch_norm", EQUIVALENT(cudnn_batch_norm)},
      {"aten::cudnn_batch_norm_backward", EQUIVALENT(cudnn_batch_norm_backward)},
      {"aten::cudnn_grid_sampler", EQUIVALENT(cudnn_grid_sampler)},
      {"aten::cudnn_grid_sampler_backward", EQUIVALENT(cudnn_grid_sampler_backward)},
      {"aten::_cudnn_rnn_flatten_weight", EQUIVALENT(flatten_rnn_weights)},
      {"aten::batch_norm_stats", EQUIVALENT(batch_norm_stats)},
      {"aten::batch_norm_gather_stats_with_counts", EQUIVALENT(gather_stats)},
      {"aten::batch_norm_elemt", EQUIVALENT(batch_norm_elements)},
      {"aten::batch_norm_backward_reduce", EQUIVALENT(batch_norm_backward_sums)},
      {"aten::batch_norm_backward_elemt", EQUIVALENT(batch_norm_backward_elements)},
      {"aten::_thnn_fused_lstm_cell", EQUIVALENT(lstm_cell)},
      {"aten::_thnn_fused_lstm_cell_backward_impl", EQUIVALENT(lstm_cell_backward)},
      {"aten::_thnn_fused_gru_cell", EQUIVALENT(gru_cell)},
      {"aten::_thnn_fused_gru_cell_backward", EQUIVALENT(gru_cell_backward)},
  });
}

}  // namespace emulator
