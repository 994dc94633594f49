"""The code predictor: which agent-team graph do past runs favour for a query?

An agent framework needs only the names here, and importing them imports no torch.
"""

from engine.prior.graphs import Graph, collection_protocol, shape
from engine.prior.recording import record_run
from engine.prior.selector import Choice, Selector

__all__ = ["Choice", "Graph", "Selector", "collection_protocol", "record_run", "shape"]
