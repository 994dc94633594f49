"""The comparator: how far a candidate model's logits are from its reference's.

Start at `job`, which turns a `request` into a `result` that `gates` can pass or fail. On its way it uses, in order:

    inputs/     the user's files, as sequences of tokens and the rows to score
    sources/    each kind of thing that gives logits
    running/    the loop over the rows, its saved progress, and ranks
    kernels/    the arithmetic on one batch
    analysis/   statistics of all the rows
    display/    the verdicts, tables, charts and shaded text that `presenter` puts together

`capture/` and `drift/` are jobs of their own, built from the same parts.
"""
