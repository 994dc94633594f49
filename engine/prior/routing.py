"""An agent framework calls `Selector` to choose a model or a team for a query."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.files import user_path
from engine.core.findings import AuditLog
from engine.core.progress import Progress
from engine.core.wording import excerpt
from engine.models.devices import Compute
from engine.prior.embedding import TextEmbedder
from engine.prior.graphs import Edges, Graph, Team
from engine.prior.method.prior import DEFAULT_TOP
from engine.prior.method.settings import Head
from engine.prior.ranking.result import answer_json
from engine.prior.storage import open_prior
from engine.prior.vectors import as_float32

Query = str | Sequence[float] | np.ndarray


@dataclass(frozen=True)
class Choice:
    """A choice is the team that a `Selector` picked. `code` is its place in the prior's codebook."""

    code: int
    name: str
    topology: Team  # a graph, or the name that stands in for one; `record_run` takes either

    @property
    def edges(self) -> Edges | None:
        """An edge (i, j) means that agent j reads agent i. This is None if only the configuration's name is known."""
        return Edges.of(self.topology) if isinstance(self.topology, Graph) else None


class Selector:
    """A selector audits a prior once, and then answers any number of queries.

    `path` is a fitted folder or a predictor file. The other arguments are those of `anchorscope prior predict`.
    """

    def __init__(
        self,
        path: Path | str,
        *,
        head: Head | None = None,
        top: int = DEFAULT_TOP,
        encoder: str | None = None,
        device: str = "auto",
    ) -> None:
        self._prior = open_prior(user_path(path), AuditLog(), Progress())
        self._head, self._top, self._encoder, self._compute = head, top, encoder, Compute(device)
        self._choose: Callable[[np.ndarray], int] = self._route
        if not self._prior.routes(head):
            from engine.prior.compiled_selector import CompiledSelector  # numba is slow to import

            self._choose = CompiledSelector(self._prior, self._prior.head(head), top).choose
        self._shape = (self._prior.predictor.width,)
        names = map(self._prior.code_name, range(self._prior.predictor.code_count))
        self._choices = [Choice(code, name, self._prior.team(code) or name) for code, name in enumerate(names)]

    def choose(self, query: Query, *, embedder: str | None = None) -> Choice:
        """Choose the graph for a text or its vector. A vector's `embedder`, if given, must be the prior's."""
        is_ready = isinstance(query, np.ndarray) and query.dtype == np.float32 and query.shape == self._shape
        vector = query if isinstance(query, np.ndarray) and is_ready and not embedder else self._vector(query, embedder)
        if (code := self._choose(vector)) < 0:
            as_float32(vector, "The query")  # it raises, saying why
        return self._choices[code]

    def explain(self, query: Query, *, embedder: str | None = None) -> dict[str, Any]:
        """Give all that lies behind the choice, as `prior predict --json` gives it for one query."""
        answer = self._prior.answer(self._vector(query, embedder), None, self._head, self._top)
        return dict(jsonio.parse(jsonio.dumps(answer_json(self._prior, answer, self._top)), "The answer"))

    def _route(self, vector: np.ndarray) -> int:
        return self._prior.route(as_float32(vector, "The query"))[0]

    def _vector(self, query: Query, embedder: str | None) -> np.ndarray:
        embedding = TextEmbedder(self._compute, Progress())
        if isinstance(query, str):
            if not query.strip():
                raise AnchorscopeError("The query has no text.", "Describe the task.")
            vector: np.ndarray = embedding.of_queries(self._prior, [query], self._encoder)[0]
        else:
            embedding.check_encoder(self._prior, embedder, "The query")
            vector = as_float32(_numbers(query), "The query")
            vector = np.squeeze(vector) if vector.ndim > 1 else vector
        if vector.ndim != 1:
            raise AnchorscopeError(f"The query has the shape {vector.shape}.", "Give one text, or one vector.")
        self._prior.predictor.check_width(vector)
        return vector


def _numbers(query: object) -> np.ndarray:
    with suppress(ValueError, TypeError):
        if (array := np.asarray(query)).dtype.kind in "biuf":
            return array
    raise AnchorscopeError(
        f"The query is {excerpt(repr(query), 40)}, which is neither a text nor a vector of numbers.",
        "Give one text, or one vector, in each call.",
    )
