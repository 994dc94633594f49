"""This lists the panels and their examples. A panel's code is imported when it is first shown, for a quick start."""

from dataclasses import dataclass
from pathlib import Path

import resources
from engine.core.catalogue import job_for


@dataclass(frozen=True)
class Example:
    title: str
    path: Path


@dataclass(frozen=True)
class PanelEntry:
    name: str
    question: str
    explanation: str
    action: str
    again: str  # the button that leads from a result back to the form
    widget: str  # module:class
    input_roles: tuple[str, ...] = ()  # the roles that its form takes
    examples: tuple[Example, ...] = ()


PANELS = (
    PanelEntry(
        name="Audit",
        question="Are these the bytes I was promised, and is the set complete?",
        explanation="Checks a model download, and says what could not be checked. Seals and diffs too.",
        action="Audit an artifact",
        again="New audit",
        widget="gui.panels.audit.panel:AuditPanel",
        examples=(Example("Synthetic hf2q evidence", resources.EXAMPLE_EVIDENCE),),
    ),
    PanelEntry(
        name="Compare",
        question="Does this quantised or ported model behave like the original?",
        explanation="Exact KL for every position, down to the token and the layer, and whether it is real.",
        action="Compare models",
        again="New comparison",
        widget="gui.panels.compare.panel:ComparePanel",
        input_roles=("source",),
        examples=(Example("SmolLM2 against q4_0", resources.EXAMPLES / "smollm2-q4_0.ascope"),),
    ),
    PanelEntry(
        name="Reader",
        question="What do my documents say, and which sentence says it?",
        explanation="Answers a question from your own documents. The answer is a hypothesis, never evidence.",
        action="Ask a question",
        again="Reader set-up",
        widget="gui.panels.reader.panel:ReaderPanel",
        input_roles=("reader artifact", "queries", "corpus"),
        examples=(Example("A question over six notes", resources.EXAMPLES / "reader-answer.ascope"),),
    ),
    PanelEntry(
        name="Prior",
        question="How much could I save by choosing a model or a team per query?",
        explanation="Finds from past runs what choosing per query saves at the same quality, and does the choosing.",
        action="Check past runs",
        again="Other runs",
        widget="gui.panels.prior.panel:PriorPanel",
        input_roles=("journal",),
        examples=(
            Example("Savings on invented runs", resources.EXAMPLES / "prior-check.ascope"),
            Example("A prior from invented runs", resources.EXAMPLES / "prior-query.ascope"),
        ),
    ),
)


def entry_for(result_kind: str) -> PanelEntry:
    return next(entry for entry in PANELS if entry.name == job_for(result_kind).panel)
