"""The summary that `llama-perplexity --kl-divergence` prints, for comparing with its output.

Each ± is llama.cpp's standard error, which takes rows as independent. Its percentiles interpolate.
"""

import math
from typing import Any

import numpy as np

from engine.compare.analysis.statistics import LARGEST_EXPONENT
from engine.compare.kernels.columns import Columns

MAIN_LINES = {
    "kld_mean": "Mean KLD",
    "ppl_q": "PPL(Q)",
    "ppl_base": "PPL(base)",
    "dp_rms_pct": "RMS Δp, %",
    "same_top_pct": "Same top p, %",
}

_PERCENTILES = {
    "max": 100,
    "p99.9": 99.9,
    "p99": 99,
    "p95": 95,
    "p90": 90,
    "median": 50,
    "p10": 10,
    "p5": 5,
    "p1": 1,
    "p0.1": 0.1,
    "min": 0,
}


def llama_cpp_summary(columns: Columns) -> dict[str, Any] | None:
    """None unless both sides give the true next token a usable probability, in more than ten rows."""
    rows = np.isfinite(columns.kl)
    base, own = -columns.target_logprobs[rows].astype(np.float64).T  # negative log-likelihoods
    if len(base) <= 10 or not (base.mean() < LARGEST_EXPONENT and own.mean() < LARGEST_EXPONENT):
        return None
    kl, change, same = columns.kl[rows], (np.exp(-own) - np.exp(-base)) * 100, float(columns.top1_match[rows].mean())
    covariance = float(np.cov(own, base, bias=True)[0, 1]) / (len(kl) - 1)
    q, b, q_error, b_error = math.exp(own.mean()), math.exp(base.mean()), _error(own), _error(base)
    ratio_error = _error(own - base)
    rms = math.sqrt((change**2).mean())
    return {
        "ppl_q": (q, q * q_error),
        "ppl_base": (b, b * b_error),
        "cor_pct": 100 * covariance / (q_error * b_error) if q_error * b_error else None,
        "ln_ppl_ratio": (math.log(q / b), ratio_error),
        "ppl_ratio": (q / b, ratio_error * q / b),
        "ppl_diff": (q - b, _error(q * own - b * base)),
        "kld_mean": (float(kl.mean()), _error(kl)),
        **{f"kld_{name}": float(np.percentile(kl, rank)) for name, rank in _PERCENTILES.items()},
        "dp_mean_pct": (float(change.mean()), _error(change)),
        **{
            f"dp_{name}_pct": float(np.percentile(change, rank))
            for name, rank in (_PERCENTILES | {"p75": 75, "p25": 25}).items()
        },
        "dp_rms_pct": (rms, _error(change**2) / (2 * rms) if rms else 0.0),
        "same_top_pct": (100 * same, 100 * math.sqrt(same * (1 - same) / (len(kl) - 1))),
    }


def _error(values: np.ndarray) -> float:
    return math.sqrt(values.var() / (len(values) - 1))
