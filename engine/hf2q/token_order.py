"""hf2q's own arithmetic is plain float64 additions in token order, with the C library's exp and ln.

It is several times slower than the row kernel and agrees with it to about 1e-13. It serves where the last digit
matters: in a receipt that should equal hf2q's, and in checking a recorded log-sum-exp bit for bit.
"""

import math

import numpy as np

from engine.core.compiling import compiled


@compiled()
def log_sum_exp(logits: np.ndarray) -> float:
    peak = np.float64(logits.max())
    total = 0.0
    for logit in logits:
        total += math.exp(np.float64(logit) - peak)
    return float(peak + math.log(total))


@compiled()
def kl(reference: np.ndarray, candidate: np.ndarray) -> float:
    reference_total, candidate_total = log_sum_exp(reference), log_sum_exp(candidate)
    total = 0.0
    for token in range(len(reference)):
        a = np.float64(reference[token]) - reference_total
        b = np.float64(candidate[token]) - candidate_total
        total += math.exp(a) * (a - b)
    return total if total > 0 else 0.0
