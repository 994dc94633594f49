"""A file of texts, chats or token ids that is dropped on the Compare form goes to the field for what it holds."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from engine.compare.inputs.chat_records import is_chat
from engine.compare.inputs.containers import Contents, unpacked_name
from engine.compare.inputs.token_records import is_tokens
from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.hf2q.job import is_evidence

_SUFFIXES = ".txt", ".md", ".raw", ".json", ".jsonl", ".ndjson", ".parquet", ".csv", ".tsv"
_SAMPLED_BYTES = 2**16


def can_be_input(path: Path) -> bool:
    return unpacked_name(path).suffix.lower() in _SUFFIXES and path.is_file() and not is_evidence(str(path))


def sort_inputs(paths: Sequence[Path], progress: Progress) -> list[tuple[str, Path]]:
    """Pair each file with the name of its option."""
    return [(_option_for(path), path) for path in paths]


def _option_for(path: Path) -> str:
    with suppress(AnchorscopeError):  # the comparison will say what is wrong with it
        for _, first in Contents.read(path, (), _SAMPLED_BYTES).records[:1]:
            return "chat" if is_chat(first) else "tokens" if is_tokens(first) else "text"
    return "text"
