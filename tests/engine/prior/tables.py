"""The same invented runs, written in the layouts that people and their evaluation harnesses use."""

import csv
import json

from tests.support import write_lines

QUESTIONS = ["Où est le café le plus proche?", "What is 2 plus 3, in words?", "Name a colour of the sea."]
SCORES = {"acme/large-70b": [1, 1, 0], "acme/small": [0, 1, 1]}
PRICES = {"acme/large-70b": 0.25, "acme/small": 0.01}
STAMP = "2026-05-04T10-20-30.123456"


def expected(costs=PRICES):
    return {
        (text, model): (score, costs[model] if costs else 1)
        for model, scores in SCORES.items()
        for text, score in zip(QUESTIONS, scores, strict=True)
    }


def runs_in(history):
    runs = history.runs
    found = {
        (history.task_texts[task], history.team_names[team]): (utility, cost)
        for task, team, utility, cost in zip(runs.task, runs.team, runs.utility, runs.cost, strict=True)
    }
    assert len(found) == len(runs)
    return found


def write_csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def long_rows(models=SCORES, **more):
    return [
        {"question": text, "score": score, "cost": PRICES[model]} | {name: make(model) for name, make in more.items()}
        for model in models
        for text, score in zip(QUESTIONS, SCORES[model], strict=True)
    ]


def wide_rows(score="{}", cost="{}|total_cost"):
    return [
        {"sample_id": f"q.{task}", "prompt": text, "eval_name": "quiz"}
        | {score.format(model): scores[task] for model, scores in SCORES.items()}
        | {f"{model}|model_response": "yes" for model in SCORES}
        | {cost.format(model): price for model, price in PRICES.items() if cost}
        | {"oracle_model_to_route_to": "acme/small", score.format("oracle"): 1}
        for task, text in enumerate(QUESTIONS)
    ]


def file_for_each_model(folder):
    return [write_csv(folder / f"runs_{model[5:]}_may.csv", long_rows([model])) for model in SCORES]


def inspect_rows(grades=None):
    return [
        {"sample_id": f"s{number}{task}", "eval_id": f"e{number}", "task_id": f"t{number}", "id": task + 1, "epoch": 1}
        | {"input": f"user: {text}", "target": "x", "score_match": grades[task] if grades else "IC"[scores[task]]}
        | {"model_usage": json.dumps({model: {"input_tokens": 5, "total_tokens": 100 + number}}), "total_time": 1.5}
        for number, (model, scores) in enumerate(SCORES.items())
        for task, text in enumerate(QUESTIONS)
    ]


def logged_samples(folder, task="quiz", questions=QUESTIONS, metrics=("acc",), filters=("none",)):
    """Write what lm-evaluation-harness does with --log_samples. Only the first metric and filter have the scores."""
    files = []
    for model, scores in SCORES.items():
        (own := folder / model.replace("/", "__")).mkdir(parents=True, exist_ok=True)
        samples = [
            {"doc_id": number, "doc": {"id": "x", "question": text, "label": number}, "target": "1"}
            | {"arguments": {"gen_args_0": {"arg_0": f"<{model}> Q: {text}", "arg_1": " yes"}}}
            | {"resps": [["yes"]], "filtered_resps": ["yes"], "filter": name, "metrics": list(metrics)}
            | {metric: scores[number] * ((metric, name) == (metrics[0], filters[0])) for metric in metrics}
            for name in filters
            for number, text in enumerate(questions)
        ]
        files.append(write_lines(own / f"samples_{task}_{STAMP}.jsonl", samples))
        summary = {"results": {task: {"acc,none": 0.5}}, "group_subtasks": {}, "configs": {}, "model_name": model}
        (own / f"results_{STAMP}.json").write_text(json.dumps(summary, indent=2))
    return files


def router_bench_files(folder):
    files = []
    for model, scores in SCORES.items():
        for name, tasks in (("french", [0]), ("english", [1, 2])):
            records = [
                {"index": index, "origin_query": QUESTIONS[task], "prompt": f"{model}, answer: {QUESTIONS[task]}"}
                | {"prompt_tokens": 9, "completion_tokens": 4, "cost": PRICES[model], "score": scores[task]}
                for index, task in enumerate(tasks, 1)
            ]
            (own := folder / name / "test" / model[5:]).mkdir(parents=True)
            whole = {"performance": 0.5, "cost": 9, "model_name": model, "dataset_name": name, "split": "test"}
            files.append(own / f"{name}-test-20260504_102030.json")
            files[-1].write_text(json.dumps(whole | {"records": records}, indent=2))
    return files
