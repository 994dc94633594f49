from pathlib import Path

import pytest
from PySide6.QtCore import Qt

import resources
from engine.reader.result import Draft
from tests.gui.test_reader_panel import cells, fill
from tests.support import write_lines

QUESTION = "When did the tide mill stop?"


@pytest.fixture
def panel(user, tiny_model, tiny_encoder):
    panel = user.form("Reader")
    for form in (panel.asking, panel.evaluating):
        fill(form, corpus=resources.EXAMPLE_NOTES, model=tiny_model, encoder=tiny_encoder, max_new_tokens=4)
    fill(panel.asking, question=QUESTION)
    return panel


def tints(evidence):
    """The opacity behind each stretch of text that has any."""
    found = {}
    for passage in evidence.passages:
        block = passage.document().begin()
        while block.isValid():
            for part in block.textFormats():
                if part.format.background().style() != Qt.BrushStyle.NoBrush:
                    found[block.text()[part.start :][: part.length]] = part.format.background().color().alphaF()
            block = block.next()
    return found


def test_any_model_is_asked_explained_and_offered_a_reader(user, panel, tiny_model):
    user.start(panel)
    view, answer = panel.view, panel.view.answer
    assert view.tabs.currentWidget() is view.evidence
    marked = " ".join(" ".join(tints(view.evidence)).split())
    assert all(sentence.text(answer.query.documents) in marked for sentence in answer.read)
    user.click(view.explain_button)
    user.wait()
    assert panel.view.answer.attribution
    assert not panel.view.explain_button.isVisible()
    user.click(panel.view.other_button)
    assert (panel.form, Path(panel.training["model"].text()).expanduser()) == (panel.training, tiny_model)


def test_the_evidence_is_on_screen_before_the_answer(user, panel):
    user.start(panel)
    answer, seen = panel.view.answer, []
    panel.show_form()
    user.click(panel.form.start_button)

    def look(event):
        if isinstance(getattr(event, "value", None), Draft):
            seen.append((panel.evidence.isVisible(), panel.live.headline.text()))

    panel.job.reported.connect(look)
    user.wait()
    assert seen[0] == (True, "▮")
    assert panel.evidence.passages[0].toPlainText() == answer.query.documents[0].text


def test_not_found_can_be_answered_anyway_and_the_next_question_is_searched_again(user, panel, tiny_reranker):
    fill(panel.asking, reranker=tiny_reranker, min_score=99)
    user.start(panel)
    assert panel.view.verdict.headline.text().startswith("Not found")
    assert "nearest passages" in panel.view.evidence.legend.text()
    user.click(panel.view.other_button)
    user.wait()
    assert "is a guess" in panel.view.remark.text()
    panel.view.question.setFocus()
    user.press("X", "Return")
    user.wait()
    assert not panel.view.answer.found


def test_the_other_arm_is_one_click_away(user, panel, artifact):
    fill(panel.asking, artifact=artifact)
    user.start(panel)
    for arm in ("plain", "r2ag"):
        user.click(panel.view.other_button)
        user.wait()
        assert panel.view.answer.arm == arm


def test_selecting_words_of_the_answer_shades_the_sentences_behind_them(user):
    view = user.open(resources.EXAMPLES / "reader-answer.ascope").view
    headline, anchor = view.verdict.headline, view.answer.anchor

    def select(start, length):
        headline.setFocus()
        headline.setSelection(start, length)
        user.press("Shift")
        user.wait(lambda: f"“{anchor[start : start + length]}”" in view.evidence.legend.text())
        return tints(view.evidence)

    year = select(anchor.index("1928"), 4)
    assert "1928" in max(year, key=year.get)
    assert max(select(anchor.index("Creek"), 5).values(), default=0) < max(year.values()) / 2


def test_two_evaluations_are_set_side_by_side_and_lead_to_their_evidence(user, panel, tiny_reranker, tmp_path):
    rows = [{"question": "Who is king?", "answers": []}, {"question": QUESTION, "answers": ["zebra"]}]
    fill(panel.evaluating, data=write_lines(tmp_path / "own.jsonl", rows))
    panel.choose(panel.evaluating)
    user.start(panel)
    assert cells(panel.view.groups, 0) == ["✗ Unanswerable, yet answered", "✗ Not in the corpus"]
    panel.view.groups.select(1)
    assert "no passage holds “zebra”" in panel.view.case.answer.toPlainText()
    assert "tide" in panel.view.case.evidence.passages[0].toPlainText()

    panel.choose(panel.evaluating)
    fill(panel.evaluating, reranker=tiny_reranker, min_score=99)
    user.start(panel)
    panel.view.beside_button.menu().actions()[0].trigger()
    assert cells(panel.view.groups, 0)[0] == "✓ Mended"
    assert ["Not found" in side.answer.toPlainText() for side in (panel.view.earlier, panel.view.case)] == [False, True]
