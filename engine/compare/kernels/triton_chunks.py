"""This is `device.reduce_with_torch` in Triton, with one program per chunk, which reads each logit once."""

import torch
import triton
import triton.language as tl


@triton.jit  # type: ignore[untyped-decorator]
def _reduce(
    references: tl.tensor,
    candidates: tl.tensor,
    results: tl.tensor,
    width: int,
    reference_stride: int,
    candidate_stride: int,
    chunk_length: tl.constexpr,
    field_count: tl.constexpr,
) -> None:
    row, chunk = tl.program_id(0).to(tl.int64), tl.program_id(1)
    tokens = chunk * chunk_length + tl.arange(0, chunk_length)
    infinity = float("inf")
    r = tl.load(references + row * reference_stride + tokens, mask=tokens < width, other=-infinity).to(tl.float32)
    c = tl.load(candidates + row * candidate_stride + tokens, mask=tokens < width, other=-infinity).to(tl.float32)

    valid = (r < infinity) & (c < infinity)
    condition = tl.max(tl.where(valid, tl.where((r > -infinity) & (c == -infinity), 1, 0), 2))
    finite_r, finite_c = tl.abs(r) < infinity, tl.abs(c) < infinity
    # A masked token becomes the lowest float32, which adds nothing to a sum where -inf would add NaN.
    r = tl.where(finite_r, r, -3.4028234663852886e38)
    c = tl.where(finite_c, c, -3.4028234663852886e38)
    peak_r, peak_c = tl.max(r).to(tl.float64), tl.max(c).to(tl.float64)
    wide_r, wide_c = r.to(tl.float64), c.to(tl.float64)

    gaps = tl.where(finite_r & finite_c, tl.abs(wide_r - wide_c), 0.0)
    gap = tl.max(gaps)
    gap_token = tl.min(tl.where(gaps == gap, tokens, width))
    x, y = wide_r - peak_r, wide_c - peak_c
    exp_x = tl.exp(x)

    out = results + (row * tl.num_programs(1) + chunk) * field_count
    tl.store(out, peak_r)
    tl.store(out + 1, peak_c)
    tl.store(out + 2, tl.sum(exp_x))
    tl.store(out + 3, tl.sum(tl.exp(y)))
    tl.store(out + 4, tl.sum(exp_x * (x - y)))
    tl.store(out + 5, gap)
    tl.store(out + 6, gap_token.to(tl.float64))
    tl.store(out + 7, condition.to(tl.float64))


def reduce_chunks(reference: torch.Tensor, candidate: torch.Tensor, chunk: int, fields: int) -> torch.Tensor:
    reference, candidate = (side if side.stride(1) == 1 else side.contiguous() for side in (reference, candidate))
    rows, width = reference.shape
    results = torch.empty((rows, triton.cdiv(width, chunk), fields), dtype=torch.float64, device=reference.device)
    with torch.cuda.device_of(reference):
        _reduce[results.shape[:2]](
            reference, candidate, results, width, reference.stride(0), candidate.stride(0), chunk, fields
        )
    return results
