"""Finding the files that a checksum list means, when it was made in another folder or on another system."""

import posixpath
from collections.abc import Sequence
from itertools import takewhile

from engine.audit.digests.references import Reference
from engine.audit.inventory import Inventory, places_of
from engine.core.files import stays_inside

_NAMES_TRIED = 200
_MOST_LEADING_FOLDERS = 32


def place(
    listed: Sequence[str], folder: str, inventory: Inventory, reference: Reference
) -> tuple[str, list[str | None]]:
    """The folder that the names of a list in `folder` start from, and each file's name, or None if it leaves it."""
    start, lead = _start_of(listed, folder, inventory)
    if lead:
        own_name = (inventory.root / folder).name
        message = f"Its names start with {lead}/, as if it was made further up, and were read without that."
        reference.audit_log.add(reference.title, "ok" if posixpath.basename(lead) == own_name else "warning", message)
        listed = [_without(lead, name) for name in listed]
    elif start != folder:
        message = f"Its names were read as starting from {start or inventory.root.name}, and not from its own folder."
        reference.audit_log.add(reference.title, "ok", message)
    return start, _in_any_case([reference.name_listed(inventory, start, name) for name in listed], inventory, reference)


def _start_of(listed: Sequence[str], folder: str, inventory: Inventory) -> tuple[str, str]:
    """The folder, and the leading folders to take off each name. A list that fits where it lies is left there."""
    sample = listed[:_NAMES_TRIED]

    def found(start: str, lead: str = "") -> int:
        names = (inventory.locate(start, _without(lead, name) if lead else name) for name in sample)
        return sum(map(inventory.exists, filter(None, names)))

    here = found(folder)
    if here == len(sample):
        return folder, ""
    # A list kept in a subfolder may name that subfolder's files too, and then shows where it starts.
    readings = [
        (above, "")
        for above in list(places_of(folder))[1:]
        if not here or any(name.startswith(f"{posixpath.relpath(folder, above or '.')}/") for name in listed)
    ]
    if not here and all(map(stays_inside, listed)):
        levels = zip(*(_parts(name)[:-1][:_MOST_LEADING_FOLDERS] for name in listed), strict=False)
        shared = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]
        readings += [(folder, "/".join(shared[: depth + 1])) for depth in range(len(shared))]
    return max([(folder, ""), *readings], key=lambda reading: found(*reading))


def _parts(name: str) -> list[str]:
    return posixpath.normpath(name.replace("\\", "/")).split("/")


def _without(lead: str, name: str) -> str:
    return "/".join(_parts(name)[lead.count("/") + 1 :])


def _in_any_case(names: list[str | None], inventory: Inventory, reference: Reference) -> list[str | None]:
    """Windows and macOS ignore letter case, so a list that is true there may spell a name in another."""
    listed, spellings = set(names), dict[str | None, str]()
    for name in [name for name in dict.fromkeys(names) if name and name not in inventory]:
        alike = [other for other in inventory.by_folded_name.get(name.casefold(), ()) if other not in listed]
        if len(alike) == 1:
            spellings[name] = alike[0]
            message = f"{reference.title} spells it {name}, in other letter case."
            reference.audit_log.add(alike[0], "warning", message, "Some systems take those for two files.")
    return [spellings.get(name, name) for name in names]
