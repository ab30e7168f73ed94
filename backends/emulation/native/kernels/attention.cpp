// The fused attention ops of CUDA (flash, memory-efficient and cuDNN's), from matrix products.
// Each keeps the layouts of its results, since traced graphs take views of them.
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/full.h>

#include <cmath>

#include "kernels.h"

namespace emulator {
namespace {

using Scale = std::optional<double>;
using Gradients = std::tuple<Tensor, Tensor, Tensor>;
using FusedResults =
    std::tuple<Tensor, Tensor, Tensor, Tensor, int64_t, int64_t, Tensor, Tensor, Tensor>;

constexpr int64_t kEfficientRowsAlignment = 32;

// Tensors are [batch, heads, length, width].
struct Attention {
  Tensor query, key, value;
  OptionalTensor bias;
  double dropout;
  bool is_causal;
  Scale given_scale;
  std::uint64_t seed;
  // Flash attention aligns a causal mask with the last key, the others with the first.
  int64_t diagonal = 0;

  double scale() const { return given_scale.value_or(1 / std::sqrt(query.size(-1))); }

  // Several heads of the query may share one of the key and the value.
  Tensor per_head(const Tensor& shared) const {
    const int64_t sharers = query.size(1) / shared.size(1);
    return sharers == 1 ? widened(shared) : widened(shared).repeat_interleave(sharers, 1);
  }

  static Tensor per_shared_head(const Tensor& gradient, const Tensor& shared) {
    if (gradient.size(1) == shared.size(1)) return gradient;
    return gradient.unflatten(1, {shared.size(1), -1}).sum(2);
  }

  Tensor scores() const {
    Tensor scores = widened(query).matmul(per_head(key).mT()).mul_(scale());
    if (is_given(bias)) scores.add_(*bias);
    if (!is_causal) return scores;
    return scores.add_(
        at::full({query.size(2), key.size(2)}, -INFINITY, scores.options()).triu_(diagonal + 1));
  }

  // A row that is masked whole gives zeros.
  static Tensor weights(const Tensor& scores, const Tensor& logsumexp) {
    return scores.sub(logsumexp.masked_fill(logsumexp.isinf(), 0).unsqueeze(-1)).exp_();
  }

  Tensor dropped(const Tensor& weights) const {
    if (dropout == 0) return weights;
    const Tensor kept =
        at::empty(weights.sizes(), weights.options()).bernoulli_(1 - dropout, cpu_generator(seed));
    return kept.mul_(weights).mul_(dropout < 1 ? 1 / (1 - dropout) : 0);
  }

  std::pair<Tensor, Tensor> forward() const {
    const Tensor all = scores();
    const Tensor logsumexp = all.logsumexp(-1);
    return {dropped(weights(all, logsumexp)).matmul(per_head(value)), logsumexp};
  }

  // Of the query, the key, the value and the scores. Ring attention passes an `output` and a
  // `logsumexp` that span more keys than these, so neither may be computed again.
  std::array<Tensor, 4> backward(const Tensor& gradient, const Tensor& output,
                                 const Tensor& logsumexp) const {
    const Tensor incoming = widened(gradient);
    const Tensor all = weights(scores(), logsumexp);
    const Tensor of_scores = dropped(incoming.matmul(per_head(value).mT()))
                                 .sub_(incoming.mul(output).sum(-1, true))
                                 .mul_(all);
    return {of_scores.matmul(per_head(key)).mul_(scale()),
            per_shared_head(of_scores.mT().matmul(widened(query)).mul_(scale()), key),
            per_shared_head(dropped(all).mT().matmul(incoming), value), of_scores};
  }
};

Tensor length_major(const Tensor& values, const Tensor& like) {
  return values.transpose(1, 2).contiguous().to(like.scalar_type()).transpose(1, 2);
}

Tensor laid_out_as(const Tensor& values, const Tensor& like) {
  if (values.sizes() == like.sizes()) return at::empty_like(like).copy_(values);
  return like.is_contiguous() ? values.to(like.scalar_type()) : length_major(values, like);
}

Tensor seed_tensor(at::IntArrayRef shape, at::ScalarType type) {
  return at::full(shape, static_cast<int64_t>(op_seed()), at::kLong).view(type);
}

std::uint64_t seed_in(const Tensor& tensor) {
  return *static_cast<const std::uint64_t*>(tensor.const_data_ptr());
}

Gradients laid_out(const Attention& attention, const std::array<Tensor, 4>& gradients) {
  return {laid_out_as(gradients[0], attention.query), laid_out_as(gradients[1], attention.key),
          laid_out_as(gradients[2], attention.value)};
}

FusedResults flash(const Tensor& query, const Tensor& key, const Tensor& value, double dropout,
                   bool is_causal, bool /*return_debug_mask*/, Scale scale) {
  const int64_t diagonal = key.size(2) - query.size(2);
  const auto [output, logsumexp] =
      Attention{query, key, value, {}, dropout, is_causal, scale, op_seed(), diagonal}.forward();
  return {laid_out_as(output, query),
          logsumexp,
          {},
          {},
          query.size(2),
          key.size(2),
          seed_tensor({2}, at::kUInt64),
          seed_tensor({}, at::kUInt64),
          at::empty({0}, query.options())};
}

Gradients flash_backward(const Tensor& gradient, const Tensor& query, const Tensor& key,
                         const Tensor& value, const Tensor& output, const Tensor& logsumexp,
                         const Tensor& /*cum_seq_q*/, const Tensor& /*cum_seq_k*/,
                         int64_t /*max_q*/, int64_t /*max_k*/, double dropout, bool is_causal,
                         const Tensor& seed, const Tensor& /*offset*/, Scale scale) {
  const int64_t diagonal = key.size(2) - query.size(2);
  const Attention attention{
      query, key, value, {}, dropout, is_causal, scale, dropout > 0 ? seed_in(seed) : 0, diagonal};
  return laid_out(attention, attention.backward(gradient, output, logsumexp));
}

std::tuple<Tensor, Tensor, Tensor, Tensor> efficient(const Tensor& query, const Tensor& key,
                                                     const Tensor& value,
                                                     const OptionalTensor& bias,
                                                     bool compute_logsumexp, double dropout,
                                                     bool is_causal, Scale scale) {
  const auto [output, logsumexp] =
      Attention{query, key, value, bias, dropout, is_causal, scale, op_seed()}.forward();
  const int64_t rows = query.size(2);
  const int64_t padding = compute_logsumexp ? -rows & (kEfficientRowsAlignment - 1) : -rows;
  return {length_major(output, query), at::constant_pad_nd(logsumexp, {0, padding}, INFINITY),
          seed_tensor({}, at::kLong), seed_tensor({}, at::kLong)};
}

std::tuple<Tensor, Tensor, Tensor, Tensor> efficient_backward(
    const Tensor& gradient, const Tensor& query, const Tensor& key, const Tensor& value,
    const Tensor& bias, const Tensor& output, const Tensor& logsumexp, const Tensor& seed,
    const Tensor& /*offset*/, double dropout, std::array<bool, 4> wanted, bool is_causal,
    Scale scale) {
  const Attention attention{query,   key,       value, bias,
                            dropout, is_causal, scale, dropout > 0 ? seed_in(seed) : 0};
  const auto of = attention.backward(gradient, output, logsumexp.narrow(2, 0, query.size(2)));
  return {length_major(of[0], query), length_major(of[1], key), length_major(of[2], value),
          wanted[3] && bias.defined() ? of[3].to(bias.scalar_type()) : Tensor()};
}

FusedResults cudnn(const Tensor& query, const Tensor& key, const Tensor& value,
                   const OptionalTensor& bias, bool /*compute_logsumexp*/, double dropout,
                   bool is_causal, bool /*return_debug_mask*/, Scale scale) {
  const auto [output, logsumexp] =
      Attention{query, key, value, bias, dropout, is_causal, scale, op_seed()}.forward();
  return {
      laid_out_as(output, query), logsumexp.unsqueeze(-1),    {}, {}, query.size(2), key.size(2),
      seed_tensor({}, at::kLong), seed_tensor({}, at::kLong), {}};
}

Gradients cudnn_backward(const Tensor& gradient, const Tensor& query, const Tensor& key,
                         const Tensor& value, const Tensor& output, const Tensor& logsumexp,
                         const Tensor& seed, const Tensor& /*offset*/, const Tensor& bias,
                         const Tensor& /*cum_seq_q*/, const Tensor& /*cum_seq_k*/,
                         int64_t /*max_q*/, int64_t /*max_k*/, double dropout, bool is_causal,
                         Scale scale) {
  const Attention attention{query,   key,       value, bias,
                            dropout, is_causal, scale, dropout > 0 ? seed_in(seed) : 0};
  const Tensor by_row = logsumexp.reshape(query.sizes().slice(0, 3));
  return laid_out(attention, attention.backward(gradient, output, by_row));
}

}  // namespace

void add_attention(Equivalents& equivalents) {
  equivalents.insert({
      {"aten::_scaled_dot_product_flash_attention", EQUIVALENT(flash)},
      {"aten::_scaled_dot_product_flash_attention_backward", EQUIVALENT(flash_backward)},
      {"aten::_scaled_dot_product_efficient_attention", EQUIVALENT(efficient)},
      {"aten::_scaled_dot_product_efficient_attention_backward", EQUIVALENT(efficient_backward)},
      {"aten::_scaled_dot_product_cudnn_attention", EQUIVALENT(cudnn)},
      {"aten::_scaled_dot_product_cudnn_attention_backward", EQUIVALENT(cudnn_backward)},
  });
}

}  // namespace emulator
