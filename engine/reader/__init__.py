"""The R²AG reader is a frozen language model that is told what the retriever knew.

Start at `job`, which turns a `request` into a `result` that `presenter` describes. On its way it uses, in order:

    pipeline                  audits an `artifact` in one of the `layouts/`, and loads its models
    corpus, queries           give each question its documents
    retrieval, evidence       choose the best passages, and rank their `sentences`
    answering                 takes each question through the remaining steps
    encoder, features         embed them, and compute three features of each document
    rformer                   turns the features into one vector for each document
    prompt, generation        put those vectors in the prompt, and answer with the `backbone`
    explanation, diagnosis    measure what the answer rests on, and why it is wrong
    handoff                   makes the patch for an agent

`training/`, `evaluation/` and `scorecard/` are jobs of their own, built from the same parts. The first two read
`datasets`.
"""
