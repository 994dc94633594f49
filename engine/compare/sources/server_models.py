"""A server lists its models, and one of them is chosen. With several on offer, the user must name it."""

from collections.abc import Sequence

import msgspec

from engine.compare.sources.server_connection import Connection, NoSuchEndpoint
from engine.core.errors import AnchorscopeError
from engine.core.wording import count, listed

_MOST_NAMES = 20  # in a message


class _Loaded(msgspec.Struct):
    n_ctx: int | None = None  # of one slot
    size: int | None = None  # of the weights, in bytes


class ServedModel(msgspec.Struct):
    id: str
    # llama-server gives these, and `meta` only while the model is loaded.
    aliases: list[str] | None = None
    meta: _Loaded | None = None
    # vLLM gives these. An adapter has a parent, and no length of its own.
    root: str | None = None  # where its weights came from
    parent: str | None = None
    max_model_len: int | None = None

    @property
    def weights(self) -> str:
        """Give all that the server says of which weights these are, which may be nothing."""
        return self.root or (f"{self.meta.size:,} bytes" if self.meta and self.meta.size else "")


class _Listing(msgspec.Struct):
    data: list[ServedModel] | None = None


def list_models(connection: Connection) -> list[ServedModel]:
    try:
        return connection.call("/v1/models", _Listing).data or []
    except NoSuchEndpoint:  # a proxy may pass on only some paths
        return []


def named(models: Sequence[ServedModel], name: str | None) -> ServedModel | None:
    by_alias = {alias: model for model in models for alias in model.aliases or ()}
    return (by_alias | {model.id: model for model in models}).get(name or "")


def choose_model(connection: Connection, name: str) -> ServedModel | None:
    """Give None if the server lists nothing. The name is checked here, since a lone llama-server ignores it."""
    if not (models := list_models(connection)):
        return None
    if chosen := named(models, name):
        return chosen
    # vLLM lists one model once for each name that it is served under.
    if not name and len({(model.root or model.id, model.parent) for model in models}) == 1:
        return models[0]
    offer = listed([f"“{connection.quotable(model.id)}”" for model in models], _MOST_NAMES)
    found = f"has no model called “{name}”. It offers" if name else f"offers {count(len(models), 'model')}:"
    raise AnchorscopeError(
        f"{connection.url} {found} {offer}.",
        "Give a model name (--model-name): one for all servers, or one for each address in order.",
    )


def name_for_each(names: Sequence[str], server_count: int) -> tuple[str, ...]:
    """Give a name for each address. An empty name stands for a server's only model."""
    if len(names) <= 1:
        return (names[0] if names else "",) * server_count
    if len(names) != server_count:
        raise AnchorscopeError(
            f"There are {len(names)} model names (--model-name) for {count(server_count, 'server')}.",
            "Give one name for each address. To compare models of one server, repeat its address.",
        )
    return tuple(names)
