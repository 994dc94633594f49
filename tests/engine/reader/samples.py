"""Invented questions in the layouts of the public data sets."""

from random import Random

_WORDS = "tide mill creek wheat storm curlew wheel barley moon dam elm path".split()  # noqa: SIM905


def hotpot_rows(numbers, documents=4):
    """The supporting document repeats the question, so that even a random encoder finds it close."""
    rows = []
    for number in numbers:
        random = Random(number)
        question = f"{' '.join(random.sample(_WORDS, 4))} {number}?"
        context = [[f"Note {place}", [" ".join(random.choices(_WORDS, k=5)), "."]] for place in range(documents)]
        place = random.randrange(documents)
        context[place][1] = [question, " It is the tide."]
        rows.append(
            {
                "_id": number,
                "question": question,
                "answer": "tide",
                "context": context,
                "supporting_facts": [[f"Note {place}", 0]],
            }
        )
    return rows


def _passages(row):
    return [(title, "".join(sentences), title == row["supporting_facts"][0][0]) for title, sentences in row["context"]]


def as_musique(row):
    paragraphs = [
        {"title": title, "paragraph_text": text, "is_supporting": gold} for title, text, gold in _passages(row)
    ]
    return {"id": row["_id"], "question": row["question"], "answer": row["answer"], "paragraphs": paragraphs}


def as_natural_questions(row):
    contexts = [{"title": title, "text": text, "isgold": gold} for title, text, gold in _passages(row)]
    return {"id": row["_id"], "question": row["question"], "answers": [row["answer"]], "ctxs": contexts}


def overriding(*words):
    """A command in which a flag's last value replaces its earlier one, as the program itself would refuse both."""
    kept = list(words)
    for flag in {word for word in words if str(word).startswith("--") and words.count(word) > 1}:
        del kept[(place := kept.index(flag)) : place + 2]
    return kept
