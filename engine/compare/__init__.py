"""This package measures how far a candidate model's logits are from its reference's.

Start at `job`, which turns a `request` into a `result`. `gates` passes or fails that, and `presenter` describes it.
`capture` stores a reference. Each sub-package imports only those that are listed before it:

    inputs/       turns the user's files into sequences of tokens and the rows to score
    kernels/      does the arithmetic on one batch of rows
    analysis/     computes statistics of all the rows
    sources/      has each kind of thing that gives logits
    conventions/  compares tokenizers, chat templates and configs
    cache/        keeps what a reference gave, for later comparisons
    running/      has the loop over the rows, its saved progress, and ranks
    live/         continues a typed prompt on both sides, and keeps the models loaded
    drift/        is the job that finds which layer does the damage
    display/      has the verdicts, tables, charts and shaded text that `presenter` puts together
    tensors/      prices each tensor of a candidate, by a backward pass and by swapping it in
    recipe/       prices every type, and has llama-quantize build the best mix
    run_diff/     sets two runs side by side
"""
