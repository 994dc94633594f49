"""An outline is what every readable report holds, whichever result it is of."""

from dataclasses import dataclass

from engine.core.chart import Chart
from engine.core.document import Facts, Section, StaticBlock, Text, for_report
from engine.core.presenter import presenter_for
from engine.core.results import Result


@dataclass(frozen=True)
class Outline:
    kind: str
    title: str
    warnings: list[Text]
    sections: list[tuple[str, list[StaticBlock]]]  # each with its title

    @classmethod
    def of(cls, result: Result) -> "Outline":
        presenter = presenter_for(result)
        provenance = Facts([(label, Text(value, fixed=True)) for label, value in result.provenance.facts()])
        sections = [*presenter.sections(), Section("Provenance", [provenance])]
        return cls(
            f"Anchorscope {result.kind} report",
            result.title,
            [Text(warning, "caution") for warning in presenter.warnings],
            [(section.title, blocks) for section in sections if (blocks := list(for_report(section.blocks)))],
        )

    @property
    def charts(self) -> list[Chart]:
        return [block for _, blocks in self.sections for block in blocks if isinstance(block, Chart)]
