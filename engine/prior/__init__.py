"""The prior: which agent-team graph do past runs favour for a query, and does choosing by query pay?

An agent framework needs only the names in `__all__`, and none of them imports torch. All else is internal:

    importing/  a table of runs becomes a journal
    journal/    the journal's file and rules, and its runs as columns
    method/     the codebook, the two heads and the proxy
    storage/    the fitted folder
    ranking/    the jobs `fit` and `predict`
    check/      the job `check`: held-out tasks against the best fixed graph
    routing/    `Selector` and `record_run`
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from engine.prior.graphs import Graph, collection_protocol, shape
    from engine.prior.routing.recording import record_run
    from engine.prior.routing.selector import Choice, Selector

__all__ = ["Choice", "Graph", "Selector", "collection_protocol", "record_run", "shape"]

_MODULES = {"Choice": "routing.selector", "Selector": "routing.selector", "record_run": "routing.recording"}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        """Each is imported when it is first used, so that importing one part of the package costs only that part."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES.get(name, 'graphs')}"), name)
