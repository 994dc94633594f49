"""Finding the file that a document names by hash, and recording whether that link holds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from engine.core.findings import AuditLog, Link

_MISMATCHED = "One of the two files was changed or comes from another run. Get both again from their source."


@dataclass(frozen=True)
class _Unresolved:
    source: str
    role: str
    expected: str
    digests: Mapping[str, str | None]
    is_meant: Callable[[str], bool]


class Linker:
    """A link that finds no file is judged last: it is broken if some file must be the one meant, and absent if not."""

    def __init__(self, audit_log: AuditLog) -> None:
        self._audit_log = audit_log
        self._unresolved: list[_Unresolved] = []
        self._named_digests: set[str] = set()

    def follow(
        self,
        source: str,
        role: str,
        expected: str,
        digests: Mapping[str, str | None],
        is_meant: Callable[[str], bool] | None = None,
    ) -> str | None:
        """The file with the `expected` digest, among `digests` by name (None for a damaged file).

        `is_meant` says whether a sound file with another digest is still the one that `source` speaks of. By default
        it is, if nothing else names it.
        """
        self._named_digests.add(expected)
        for name, digest in digests.items():
            if digest == expected:
                if name != source:
                    self._audit_log.digest(name, f"The hash that {source} records for it", expected, digest)
                    self._link(Link(source, name, "confirmed"))
                return name
        is_meant = is_meant or (lambda name: not self.is_named(digests[name]))
        self._unresolved.append(_Unresolved(source, role, expected, digests, is_meant))
        return None

    def is_named(self, digest: str | None) -> bool:
        return digest in self._named_digests

    def finish(self) -> None:
        for link in self._unresolved:
            suspects = [name for name, digest in link.digests.items() if digest is None or link.is_meant(name)]
            if not suspects:
                self._absent(link)
                continue
            # With both target files damaged, each link takes a different one.
            taken = {known.target for known in self._audit_log.links if known.source == link.source}
            name = min(suspects, key=lambda suspect: suspect in taken)
            if (found := link.digests[name]) is not None:  # a damaged file has its own finding
                self._audit_log.digest(
                    name, f"The hash that {link.source} records for it", link.expected, found, _MISMATCHED
                )
            self._link(Link(link.source, name, "broken"))

    def _absent(self, link: _Unresolved) -> None:
        self._audit_log.add(
            link.source,
            "not_checked",
            f"The {link.role} that it names is missing, so that link was not checked.",
            f"Put the {link.role} in one folder with it, and audit the folder.",
            link.expected,
        )
        placeholder = f"(no {link.role})"
        self._audit_log.roles[placeholder] = link.role
        self._link(Link(link.source, placeholder, "absent"))

    def _link(self, link: Link) -> None:
        if link not in self._audit_log.links:
            self._audit_log.links.append(link)
