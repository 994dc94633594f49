"""This module finds the files that a checksum list names, though it was made in another folder or on another system."""

import posixpath
from collections import Counter
from collections.abc import Sequence

from engine.audit.digests.base import DigestSource
from engine.audit.inventory import Inventory, places_of
from engine.core.files import stays_inside
from engine.core.wording import count, excerpt

_Lead = tuple[str, ...]  # the leading folders of a listed path

_NAMES_TRIED = 200
_MOST_LEADING_FOLDERS = 32


def locate(
    listed: Sequence[str], folder: str, inventory: Inventory, source: DigestSource
) -> tuple[str, list[str | None]]:
    """Give the folder that the names start from, and each file's name, or None for one that is not to be checked."""
    start = _start_of(listed, folder, inventory)
    if start != folder:
        message = f"Its names were read as starting from {start or inventory.root.name}, and not from its own folder."
        source.audit_log.add(source.title, "ok", message)
    is_elsewhere = not any(inventory.finds(start, name) for name in listed)
    strays = [name for name in listed if is_elsewhere or not stays_inside(name)]
    moved = _without_leads(strays, start, inventory, source)
    # Where the list was made further up, what it says of that folder's neighbours is about other downloads.
    others = {name for name in strays if name not in moved} if moved and is_elsewhere else set()
    if others:
        message = f"It also lists {count(len(others), 'file')} of other folders, such as {excerpt(min(others), 200)}."
        source.audit_log.add(source.title, "warning", message, "If you need those too, audit the folder above.")
    names = [None if name in others else source.name_listed(inventory, start, moved.get(name, name)) for name in listed]
    return start, _in_any_case(names, inventory, source)


def _start_of(listed: Sequence[str], folder: str, inventory: Inventory) -> str:
    """Choose the list's own folder or one above it, whichever has most of the files."""
    sample = listed[:_NAMES_TRIED]

    def found(start: str) -> int:
        return sum(inventory.finds(start, name) for name in sample)

    if (here := found(folder)) == len(sample):
        return folder
    # A list kept in a subfolder may name that subfolder's files too, and then shows where it starts.
    above = [
        place
        for place in list(places_of(folder))[1:]
        if not here or any(name.startswith(f"{posixpath.relpath(folder, place or '.')}/") for name in listed)
    ]
    return max([folder, *above], key=found)


def _without_leads(listed: Sequence[str], folder: str, inventory: Inventory, source: DigestSource) -> dict[str, str]:
    """Take off the leading folders under which most files are found, and map each path that has them to the rest."""
    paths = {name: tuple(posixpath.normpath(name.replace("\\", "/")).split("/")) for name in listed}
    under, found = Counter[_Lead](), Counter[_Lead]()
    for parts in paths.values():
        for depth in range(1, min(len(parts), _MOST_LEADING_FOLDERS)):
            under[parts[:depth]] += 1
            if under[parts[:depth]] <= _NAMES_TRIED and inventory.finds(folder, "/".join(parts[depth:])):
                found[parts[:depth]] += 1
    own_name = (inventory.root / folder).name
    # Models of several sizes, each in its folder, have files of the same names.
    ranks = {lead: (lead[-1] == own_name, found[lead], -under[lead]) for lead in found}
    best = max(ranks.values(), default=None)
    leads = {lead for lead, rank in ranks.items() if rank == best}
    for lead in sorted(leads)[:1]:
        start = excerpt("/".join(lead), 200)
        is_expected = lead[-1] == own_name or not stays_inside(f"{start}/")
        message = f"Its names start with {start}/, as if it was made further up, and were read without that."
        source.audit_log.add(source.title, "ok" if is_expected else "warning", message)
    return {
        name: "/".join(parts[depth:])
        for name, parts in paths.items()
        for depth in range(1, min(len(parts), _MOST_LEADING_FOLDERS))
        if parts[:depth] in leads
    }


def _in_any_case(names: list[str | None], inventory: Inventory, source: DigestSource) -> list[str | None]:
    """Windows and macOS ignore letter case, so a list that is true there may spell a name in another."""
    listed, spellings = set(names), dict[str | None, str]()
    for name in [name for name in dict.fromkeys(names) if name and name not in inventory]:
        alike = [other for other in inventory.by_folded_name.get(name.casefold(), ()) if other not in listed]
        if len(alike) == 1:
            spellings[name] = alike[0]
            message = f"{source.title} spells it {name}, in other letter case."
            source.audit_log.add(alike[0], "warning", message, "Some systems take those for two files.")
    return [spellings.get(name, name) for name in names]
