"""Remake the saved examples: `python -m resources.make_examples [compare] [check] [prior] [reader]`, or else all.

The comparison is a real run. The reader's notes and the prior's runs are invented, and say so.
"""

import contextlib
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from random import Random
from shutil import copy, copytree

import resources
from engine.compare.inputs.dataset import DecodeRowOptions, PromptOptions
from engine.compare.request import CompareRequest
from engine.core import jsonio
from engine.core.progress import Progress
from engine.core.results import Result
from engine.prior.check.job import CheckRequest, check
from engine.prior.graphs import shape
from engine.prior.ranking.fit import FitRequest, fit
from engine.prior.ranking.predict import PredictRequest, predict
from engine.reader.job import ask
from engine.reader.request import AskRequest
from engine.runs.comparing import run_comparison
from engine.runs.run_file import save_run

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_TOKENS_BY_SHAPE = {"complete": 2600, "chain": 1300, "star": 1100, "supervisor": 1700, "independent": 700}
# Each kind of task is given one graph that tends to solve it.
_TASKS_BY_BEST_SHAPE = {
    "chain": (
        "Write a Python function that merges two sorted lists, then test it.",
        "Find and fix the off-by-one bug in this loop.",
        "Refactor this class and add unit tests.",
        "Write a SQL query for monthly revenue by customer.",
        "Port this shell script to Python and check its output.",
        "Implement a cache that evicts the least recently used entry.",
    ),
    "complete": (
        "Prove that the square root of two is irrational.",
        "How many ways can eight rooks stand on a chessboard without attacking?",
        "Find the probability that three dice sum to ten.",
        "Show that the sum of two odd numbers is even.",
        "Solve this system of three linear equations.",
        "Find the area of a triangle with sides 13, 14 and 15.",
    ),
    "independent": (
        "What is the capital of Portugal?",
        "Translate 'good morning' into Italian.",
        "In what year did the Second World War end?",
        "Which planet is closest to the Sun?",
        "What is the chemical symbol for iron?",
        "How many legs does a spider have?",
    ),
}


def _invented_journal() -> str:
    random = Random(0)
    tasks = [(best, text) for best, texts in _TASKS_BY_BEST_SHAPE.items() for text in texts]
    records = (
        {
            "task_id": f"invented-{number}",
            "text": text,
            "topology": shape(name, 4),
            "utility": float(random.random() < (0.9 if name == best else 0.3)),
            "tokens": round(tokens * random.uniform(0.8, 1.2)),
        }
        for number, (best, text) in enumerate(tasks)
        for name, tokens in _TOKENS_BY_SHAPE.items()
    )
    return "".join(jsonio.dumps(record) + "\n" for record in records)


def _save(result: Result, name: str, *warnings: str) -> None:
    save_run(replace(result, warnings=(*warnings, *result.warnings)), resources.EXAMPLES / name, force=True)


def _comparison() -> None:
    text, prompts = (Path(copy(resources.EXAMPLES / name, ".")) for name in ("passage.txt", "prompts.txt"))
    rows = DecodeRowOptions((text,), context=96)
    asked = PromptOptions(prompts=prompts)
    request = CompareRequest(_MODEL, variants=("q4_0",), rows=rows, asked=asked, noise_floor="batch", layers=190)
    _save(run_comparison(request, Progress()), "smollm2-q4_0.ascope")


def _ranking() -> None:
    (journal := Path("invented-runs.jsonl")).write_text(_invented_journal(), encoding="utf-8")
    copy(journal, resources.EXAMPLES)
    fit(FitRequest(journal, Path("prior"), selector=True), Progress())
    ranking = predict(
        PredictRequest(Path("prior"), "Write a Python function that parses dates, with tests."), Progress()
    )
    _save(ranking, "prior-query.ascope", "The runs behind this example are invented.")


def _check() -> None:
    table = Path(copy(resources.EXAMPLES / "invented-runs.csv", "."))
    checked = check(CheckRequest(table, kernel_only=True), Progress())
    _save(checked, "prior-check.ascope", "The runs behind this example are invented.")


def _answer() -> None:
    notes = Path(copytree(resources.EXAMPLE_NOTES, "notes"))
    request = AskRequest(corpus=notes, question="When did the Hallow Creek tide mill stop working?", explain=True)
    answers = ask(request, Progress())
    assert answers.search is not None
    portable = replace(answers, search=replace(answers.search, folder=str(notes)))
    _save(portable, "reader-answer.ascope", "The notes behind this example are invented.")


def main(names: list[str]) -> None:
    makers = {"compare": _comparison, "check": _check, "prior": _ranking, "reader": _answer}
    # Everything is made in a scratch folder under relative names, so that no example records a local path.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for name in names or makers:
            makers[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
