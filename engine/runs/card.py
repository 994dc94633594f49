"""A comparison is written as a short block for a model card, with one plot beside it. It names no local path."""

import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote, urlsplit

from engine.compare.display import charts, choosing, phrases, verdicts
from engine.compare.result import Comparison
from engine.compare.sources.llama_cpp import PREFIX
from engine.compare.sources.server import ServerSource
from engine.core.document import Block, Text, for_report
from engine.core.errors import AnchorscopeError
from engine.core.output import write_files
from engine.core.results import Result
from engine.core.shell import read_command, spell_command
from engine.core.wording import count, listed, visible
from engine.models.hub_cache import snapshot_of
from engine.models.hub_names import HubName, is_link, is_pinned
from engine.runs.report import card_plot
from engine.runs.sharing import respelt, shareable

_MOST_ROWS = 25  # of the table, so that the card has at most 45 lines
_TYPED = "--prompt", "--message"
_ADDRESS = re.compile(r"\w+://[^\s)]+")
_FOLDERS = re.compile(r"(?:\b[A-Za-z]:)?[^\s=:,(]*[/\\]+(?=[^\s/\\])")


def write_card(result: Result, path: Path, *, force: bool = False) -> None:
    from engine.runs.markup import paragraphs_of
    from engine.runs.plots import picture

    if not isinstance(result, Comparison):
        raise AnchorscopeError(f"A card is made from a comparison, and this is a {result.kind}.", "Export a report.")
    if path.suffix.lower() != ".md":
        raise AnchorscopeError(f"A card is Markdown, and {path.name} does not end in .md.", "Rename it.")
    command = _public_command((comparison := shareable(result)).provenance.command)
    inputs = comparison.provenance.inputs
    hosts = list(dict.fromkeys(urlsplit(entry.name).netloc for entry in inputs if ServerSource.recognises(entry.name)))
    commits = [name for entry in inputs for name in entry.name.split("+") if is_pinned(name) and HubName.parse(name)]
    comparison = respelt(comparison, lambda text: _without_hosts(_public_text(text), hosts))
    has_several = len(comparison.candidates) > 1
    verdict = (
        verdicts.on_run(comparison) if has_several else verdicts.on_candidate(comparison, comparison.candidates[0])
    )
    chart = choosing.chart(comparison) or charts.kl_per_row(comparison.candidates[comparison.standings[0].index])
    table = replace(choosing.table(comparison), most_reported=_MOST_ROWS)
    opening: list[Block] = [
        Text(verdict.headline if verdict.tone == "neutral" else f"{verdict.badge}. {verdict.headline}"),
        table,
    ]
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", command))])
    paragraphs = [
        "## Distance from the reference",
        *(paragraph for block in for_report(opening) for paragraph in paragraphs_of(block)),
        f"![{chart.title}]({quote(card_plot(path).name)})",
        *paragraphs_of(Text(_method(comparison, commits))),
        *paragraphs_of(Text(" ".join(comparison.warnings), "caution" if comparison.warnings else None)),
        f"{fence}sh\n{command}\n{fence}",
    ]
    page = "\n\n".join(filter(None, paragraphs)) + "\n"
    write_files({card_plot(path): picture([chart], "png"), path: page.encode()}, force=force)


def _method(comparison: Comparison, downloaded: list[str]) -> str:
    layout, candidates, provenance = comparison.layout, comparison.candidates, comparison.provenance
    row_count = max(one.aggregate.row_count for one in candidates)
    sentences = [
        f"Method: KL(reference ‖ candidate) of the next token, in nats, against {comparison.reference_name}; "
        "0 means the same.",
        f"Anchorscope {provenance.versions.get('anchorscope', '')} measured it on {count(row_count, 'position')} in "
        f"{count(len(layout.sequence_ids), 'sequence')}{_of_sets(comparison)}.",
        "Intervals leave out one sequence at a time. p99 is the 99th percentile over positions, “same top” is how "
        "often both pick the same token, and bits are per weight.",
    ]
    conditions = phrases.conditions(comparison, candidates)
    sentences += [f"{label}: {words.removesuffix('.')}." for label, words in conditions]
    if repositories := dict.fromkeys(re.sub(r"(@[0-9a-f]{40})/.*", r"\1", name) for name in downloaded):
        sentences.append(f"Downloaded from {listed(list(repositories))}.")
    if len(layout.sets) > 1:
        sentences.append("A set’s column holds its mean KL.")
    if own := [comparison.labels[one.name] for one in candidates if one.model]:
        which = "The files" if len(own) == len(candidates) else listed(own)
        dtype = provenance.dtype or "float32"
        sentences.append(f"{which} ran in {dtype}, which shows what the weights cost, without an engine’s own kernels.")
    if own := [comparison.labels[one.name] for one in candidates if "(llama.cpp" in one.name]:
        sentences.append(f"{'The files' if len(own) == len(candidates) else listed(own)} ran on llama.cpp’s kernels.")
    if any(one.accuracy != "exact" for one in candidates):
        sentences.append("“≥” marks a lower bound, and “≈” an approximation.")
    return " ".join([*sentences, "Closer to the reference says nothing of skill at a task."])


def _of_sets(comparison: Comparison) -> str:
    built_in = {entry.name for entry in comparison.provenance.inputs if entry.role == "built-in set"}
    names, parts = [one.name for one in comparison.layout.sets], []
    if samples := [name for name in names if name in built_in]:
        parts.append(f"its own {listed(samples)} samples")
    if others := [name for name in names if name not in built_in]:
        parts.append(listed(others))
    return f" of {', and '.join(parts)}" if parts else ""


def _public_command(command: str) -> str:
    words, flags = read_command(command)
    namesakes: dict[str, list[str]] = {}

    def told_apart(argument: str) -> str:
        """Two paths that end alike would read as one file, so the later one gets a number."""
        name = _public_argument(argument)
        if argument not in (known := namesakes.setdefault(name, [])):
            known.append(argument)
        place, prefix = known.index(argument), PREFIX if name.startswith(PREFIX) else ""
        return f"{prefix}{place + 1}-{name.removeprefix(prefix)}" if place else name

    words = [told_apart(word) for word in words]
    public = [
        (flag, told_apart(value) if isinstance(value, str) and flag not in _TYPED else value) for flag, value in flags
    ]
    # A newline is always inside quotes. Spelled like this, it keeps the command on one line.
    return visible(spell_command(words, public).replace("\n", "'$'\\n''"), keep="\t")


def _public_argument(argument: str) -> str:
    """Keep a Hugging Face name, and of a path only its last part. Only the cache tells a name from a relative path."""
    if (name := HubName.parse(argument)) and "+" not in argument and (is_link(argument) or snapshot_of(name)):
        return argument
    if "://" in argument:
        return _public_text(argument)
    prefix = PREFIX if argument.startswith(PREFIX) else ""
    parts = re.split(r"(\s+-\S+\s*)", argument.removeprefix(prefix)) if prefix else [argument]
    return prefix + "".join(
        _public_text(part) if place % 2 else re.split(r"[/\\]", part.rstrip("/\\'\""))[-1]
        for place, part in enumerate(parts)
    )


def _without_hosts(text: str, hosts: list[str]) -> str:
    """A server's side is named after its host. Later hosts get a number, as in the command."""
    for place, host in enumerate(hosts, 1):
        name = f"{place}-SERVER" if place > 1 else "SERVER"
        text = re.sub(rf"(?<![\w.-]){re.escape(host)}(?![\w-]|[.:]\w)", name, text)
    return text


def _public_text(text: str) -> str:
    """A name may hold a server's address or llama.cpp's arguments."""
    return _FOLDERS.sub("", _ADDRESS.sub("SERVER", text))
