"""A check in one sentence."""

from dataclasses import replace

from engine.core.results import Summary
from engine.core.wording import count, excerpt
from engine.prior.check.result import LEARNERS, POLICY_NAMES, Check
from engine.prior.check.scoring import FEWEST_TASKS, paired_queries


def verdict(check: Check) -> Summary:
    summary = _measured(check) if check.outcomes.scores else _unmeasured(check)
    remark = ""
    if check.dependence and check.outcomes.scores:
        remark = f" That holds only for tasks that ran every configuration, as {_dependence(check)}."
    elif check.contenders and not check.dependence:
        first = check.contenders[0]
        remark = (
            f" But {_name(check, first.team)} earned {first.lead:.3f} more than {_name(check, check.best_fixed)} on "
            f"the {count(first.tasks, 'task')} that ran both, which is too few to judge it by: run it on more."
        )
    return replace(summary, headline=summary.headline + remark)


def _name(check: Check, team: int) -> str:
    return excerpt(check.history.team_names[team], 60)


def _dependence(check: Check) -> str:
    assert check.dependence is not None
    first, second = _name(check, check.dependence.first), _name(check, check.dependence.second)
    return f"whether a task ran {second} depends on how {first} did on it"


def _measured(check: Check) -> Summary:
    scores, fixed = check.outcomes.scores, _name(check, check.best_fixed)
    learners = [policy for policy in LEARNERS if policy in scores]
    scored = int(check.outcomes.scored.sum())
    figures = (
        *((f"{POLICY_NAMES[policy]} − best fixed", str(scores[policy])) for policy in learners),
        ("Best fixed reward", f"{scores['best_fixed'].reward:.3f}"),
        ("Held-out tasks scored", f"{scored:,} of {check.history.task_count:,}"),
    )
    who, score = LEARNERS[check.best_learner], scores[check.best_learner]
    if score.gain:
        headline = f"The query matters: on held-out tasks {who} beats the best fixed graph by {score} in reward."
        return Summary("good", "Gain", headline, figures)
    if score.may_gain:
        headline = (
            f"On held-out tasks {who} beats the best fixed graph by {score}, a margin that luck sometimes gives, "
            f"so keep to {fixed} until more tasks confirm it."
        )
        return Summary("caution", "Possible gain", headline, figures)
    if scores[head := check.settings.head if check.settings.head in scores else "kernel"].loss:
        headline = (
            f"Choosing by query does worse: on held-out tasks {LEARNERS[head]} changes the reward by {scores[head]}, "
            f"so use the best fixed graph: {fixed}."
        )
        return Summary("bad", "Loss", headline, figures)
    outlook = ", so"
    if score.difference > score.standard_error:  # else "no gain" would be read into an interval that is only wide
        outlook = f". A gain of up to {score.interval[1]:.3f} is not ruled out; until more tasks tell,"
    headline = (
        f"On held-out tasks, choosing by query cannot be shown to pay{outlook} use the best fixed graph: {fixed}."
    )
    return Summary("caution", "No measurable gain", headline, figures)


def _unmeasured(check: Check) -> Summary:
    history, paired = check.history, check.history.teams_per_task > 1
    if len(history.runs) == history.task_count:
        reason = "each task has one run"
    elif not paired.any():
        reason = "no task was run under two graphs"
    elif check.dependence:
        reason = _dependence(check)
    elif (queries := paired_queries(history, check.query_numbers)) < min(FEWEST_TASKS, paired.sum()):
        reason = f"it takes {FEWEST_TASKS} different queries, and the tasks that ran two graphs have {queries}"
    elif check.picks:
        reason = f"fewer than {FEWEST_TASKS} tasks ran two graphs and every policy's pick"
    else:
        reason = f"only {count(int(paired.sum()), 'task')} ran two graphs, and it takes {FEWEST_TASKS}"
    outlook = f"{_name(check, check.best_fixed)} leads so far"
    if check.dependence:
        outlook = "do the missing runs, whatever the outcome of the others"
    headline = f"The gain cannot be measured, because {reason}; {outlook}"
    if not paired.any() and len(history.teams) > 1:
        headline += ", but on utility alone and on other tasks than the rest"
    figures = (
        ("Tasks", f"{history.task_count:,}"),
        ("Runs", f"{len(history.runs):,}"),
        ("Configurations", f"{len(history.teams):,}"),
        ("Runs to do next", f"{len(check.next_runs):,}"),
    )
    return Summary("caution", "Not measurable", f"{headline}.", figures)
