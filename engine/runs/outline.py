"""What every readable report holds, whichever result it is of."""

from dataclasses import dataclass

from engine.core.document import Plot, Section, Table, Text
from engine.core.results import Result


@dataclass(frozen=True)
class Outline:
    kind: str
    title: str
    warnings: list[Text]
    sections: list[Section]

    @classmethod
    def of(cls, result: Result) -> "Outline":
        provenance = result.provenance
        facts = [(label, Text(value, fixed=True)) for label, value in provenance.facts()]
        facts += [
            (entry.role.capitalize(), Text(entry.name + (entry.sha256 and f"\nsha256:{entry.sha256}"), fixed=True))
            for entry in provenance.inputs
        ]
        warnings = () if result.lists_its_warnings else result.warnings
        return cls(
            f"Anchorscope {result.kind} report",
            result.title,
            [Text(warning, "caution") for warning in warnings],
            [*result.sections(), Section("Provenance", [Table([], facts)])],
        )

    @property
    def plots(self) -> list[Plot]:
        return [block for section in self.sections for block in section.blocks if isinstance(block, Plot)]
