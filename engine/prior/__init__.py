"""The prior says what choosing a model or a team per query saves, and makes that choice from past runs.

An agent framework needs only the names in `__all__`, and none of them imports torch. All else is internal:

    routing       `Selector`; `compiled_selector` makes its choice in one compiled call
    recording     `record_run`
    graphs        a team's communication graph, and the named shapes
    importing/    the job `import`, which turns a table of runs into a journal
    journal       the journal's file and its rules
    history       a journal's runs as columns
    embedding     texts as vectors, with the right encoder
    method/       the router, the codebook, the two heads, the proxy, and what counts as more than luck
    frontier/     the held-out curve of cost against quality, and the router at one of its points
    storage       the fitted folder, which holds a `predictor_file`
    ranking/      the jobs `fit` and `predict`
    check/        the job `check`, which tries held-out tasks against the best fixed choice
    units         the words for scores and costs
    presentation  the tables and charts that the jobs' presenters share
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from engine.prior.graphs import Graph, collection_protocol, shape
    from engine.prior.recording import record_run
    from engine.prior.routing import Choice, Selector

__all__ = ["Choice", "Graph", "Selector", "collection_protocol", "record_run", "shape"]

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        """Import a name when it is first used, so that importing one part of the package costs only that part."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = {"Choice": "routing", "Selector": "routing", "record_run": "recording"}.get(name, "graphs")
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)
