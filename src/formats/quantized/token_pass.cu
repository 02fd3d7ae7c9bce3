// A thread takes a run of a token at a time. A block takes a part of one token, or all of it if
// that has one scale.
#include "formats/quantized/token_pass.hpp"

#include <algorithm>

#include "ptx/memory.cuh"
#include "ptx/pdl.cuh"
#include "ptx/warp.cuh"

namespace tilewright::quantized {
namespace {

constexpr int token_threads = 128;
constexpr int token_warps = token_threads / ptx::warp_size;
constexpr int block_cols = token_threads * token_run;

struct TokenParams {
  TokenPass pass;
  Divisor parts;    ///< Of each token.
  bool is_aligned;  ///< The source has 16-bit elements, in rows of whole chunks.
  std::int64_t first_token = 0;
};

__device__ TokenPass::Run load_run(const TokenParams& params, TokenPass::Token token, int col) {
  const TokenPass& pass = params.pass;
  if (!params.is_aligned || col + token_run > pass.cols) return pass.load(token, col);
  TokenPass::Run run;
  const auto* from =
      reinterpret_cast<const Chunk*>(static_cast<const std::uint16_t*>(pass.source.data) +
                                     pass.source.index(token.matrix, token.row, col));
  const Chunk chunks[] = {from[0], from[1]};
  with_constant<f16, bf16>(pass.source.dtype, [&]<class Type>(Type) {
    for_each_index<token_run>([&](int i) {
      run.values[i] = from_bits(chunks[i / 8].words[i / 2 % 4] >> i % 2 * 16, Type::value);
    });
  });
  return run;
}

/// Among each `lanes` neighbours.
template <int lanes>
__device__ float largest_among(float value) {
#pragma unroll
  for (int mask = 1; mask < lanes; mask *= 2)
    value = fmaxf(value, __shfl_xor_sync(~0U, value, mask));
  return value;
}

__device__ float largest_in_token(const TokenParams& params, TokenPass::Token token) {
  __shared__ float of_warps[token_warps];
  float largest = 0;
#pragma unroll 1
  for (int col = static_cast<int>(threadIdx.x) * token_run; col < params.pass.cols;
       col += block_cols) {
    largest = TokenPass::largest_of(load_run(params, token, col), largest);
  }
  largest = largest_among<ptx::warp_size>(largest);
  if (ptx::lane_index() == 0) of_warps[threadIdx.x / ptx::warp_size] = largest;
  __syncthreads();
  return largest_among<token_warps>(of_warps[threadIdx.x % token_warps]);
}

__global__ void __launch_bounds__(token_threads)
    token_kernel(const __grid_constant__ TokenParams params) {
  const TokenPass& pass = params.pass;
  const int job = static_cast<int>(blockIdx.x);
  const std::int64_t index = params.first_token + job / params.parts;
  const TokenPass::Token token = pass.matrices == 1
                                     ? TokenPass::Token{0, index}
                                     : TokenPass::Token{index / pass.rows, index % pass.rows};
  const int start = job % params.parts * block_cols;
  // The product may start at once, and load its weight meanwhile.
  ptx::pdl_trigger();
  const int own_col = start + static_cast<int>(threadIdx.x) * token_run;
  if (pass.order != nullptr && own_col < pass.cols) ptx::prefetch_line(pass.order + own_col);
  ptx::pdl_wait();
  const bool is_by_token = pass.rounding == TokenPass::Rounding::by_token;
  float largest = is_by_token ? largest_in_token(params, token) : 0;
#pragma unroll 1
  for (int first = start; first < pass.cols; first += params.parts.value() * block_cols) {
    const int col = first - start + own_col;
    const TokenPass::Run run = load_run(params, token, col);
    if (!is_by_token) largest = largest_among<scale_block / token_run>(TokenPass::largest_of(run));
    if (col < pass.cols) pass.store(token, col, run, TokenPass::scale_for(largest));
  }
}

}  // namespace

void launch(const TokenPass& pass, const LaunchContext& context) {
  const Operand& source = pass.source;
  const bool is_by_token = pass.rounding == TokenPass::Rounding::by_token;
  TokenParams params{
      .pass = pass,
      .parts = Divisor(is_by_token ? 1 : ceil_div(pass.cols, block_cols)),
      .is_aligned = pass.order == nullptr && size_of(source.dtype) == 2 && source.col_stride == 1 &&
                    reinterpret_cast<std::uintptr_t>(source.data) % chunk_bytes == 0 &&
                    source.row_stride % 8 == 0 && source.batch_stride % 8 == 0};
  const std::int64_t tokens = pass.matrices * pass.rows;
  const std::int64_t in_a_launch = runtime::max_blocks / params.parts.value();
  for (; params.first_token < tokens; params.first_token += in_a_launch) {
    const std::int64_t count = std::min(tokens - params.first_token, in_a_launch);
    runtime::launch(token_kernel,
                    {.blocks = count * params.parts.value(), .threads = token_threads}, params,
                    context);
  }
}

EntryPoint token_pass_entry_point() {
  return {"quantized_tokens", reinterpret_cast<const void*>(token_kernel), token_threads};
}

}  // namespace tilewright::quantized
