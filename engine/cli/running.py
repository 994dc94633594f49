"""Any job runs as a command in the same way: its outputs are checked, it runs, and its result is saved and printed."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import permutations
from typing import Any

from engine.audit.protection import inputs_of, protect_inputs
from engine.cli.terminal import Terminal
from engine.core.catalogue import job_named, job_to_run
from engine.core.checkpoint import folder_for
from engine.core.errors import AnchorscopeError
from engine.core.options import Force, ReportFile, Request, RunFile
from engine.core.output import check_output, write_file
from engine.core.presenter import presenter_for
from engine.core.results import ExitStatus, Result
from engine.runs.report import check_format, export, plots_folder
from engine.runs.run_file import save_run
from engine.runs.sharing import shareable


@dataclass(frozen=True)
class Saving(Request):
    """These options say what is written of a result, unless its request has them and its job does the writing."""

    out: RunFile = None
    report: ReportFile = None
    force: Force = False

    @classmethod
    def beside(cls, request: Request, values: Mapping[str, Any]) -> "Saving":
        own = {option.name for option, _ in request.outputs()}
        return cls.of({name: value for name, value in values.items() if name not in own}, "command")

    def write(self, result: Result, terminal: Terminal) -> None:
        """Write the outputs. A result knows inputs that no argument names, such as a base model, so it is asked too."""
        for option, path in self.outputs():
            protect_inputs(path, inputs_of(result))
            if option.role == "run file":
                save_run(shareable(result), path, force=self.force)
            else:
                export(result, path, force=self.force)
            terminal.wrote(path)


def run_job(command: str, values: Mapping[str, Any], terminal: Terminal, *, leads: bool = True) -> int:
    request = job_named(command).request_type.of({**values, "across_ranks": True}, "command")
    job, request = job_to_run(request, values)
    saving = Saving.beside(request, values)
    check_outputs(request, saving)
    # Under torchrun, any status but this from another rank would have the first stopped while it is still writing.
    if not leads:
        if getattr(request, "across_ranks", False):
            terminal.run(job.run, request)
        return ExitStatus.DONE
    result = terminal.run(job.run, request)
    for path, data in request.files_of(result).items():
        protect_inputs(path, inputs_of(result))
        write_file(path, data, force=saving.force)
    for option, path in request.outputs():
        if option.role == "run file":
            Saving(path, force=saving.force).write(result, terminal)
        else:
            terminal.wrote(path)
    saving.write(result, terminal)
    return present(result, terminal, with_rows=values.get("details", False))


def present(result: Result, terminal: Terminal, *, with_rows: bool = False) -> int:
    """Print a result, and give the exit status."""
    result = shareable(result)
    if terminal.as_json:
        terminal.json(result.to_full_json() if with_rows and result.kind == "comparison" else result.to_json())
    else:
        presenter = presenter_for(result)
        terminal.sections(presenter.sections(), in_full=with_rows)
        if presenter.warnings:
            terminal.line()
        for warning in presenter.warnings:
            terminal.line(warning, "caution")
    return result.exit_status


def check_outputs(request: Request, saving: Saving) -> None:
    """Check that each output can be written, and that none lands on another or on an input, even with --force."""
    outputs = [*request.outputs(), *saving.outputs()]
    files = [path for option, path in outputs if option.role != "output folder"]
    plots = [plots_folder(path) for path in files if path.suffix.lower() == ".md"]
    out, resume = getattr(request, "out", None), getattr(request, "resume", None)
    progress = [folder_for(out.absolute())] if out and resume is not None and out.absolute().name else []
    for first, second in permutations([*files, *plots, *progress], 2):
        if first.resolve().is_relative_to(second.resolve()):
            raise AnchorscopeError(f"Two outputs have the same name, {second}.", "Give each its own.")
    for output in [*(path for _, path in outputs), *progress]:
        protect_inputs(output, request.inputs())
    for output in files:
        if resume and output.exists() and not saving.force:
            raise AnchorscopeError(
                f"{output} already exists and was kept.",
                "If it is older than the run to resume, give --resume --force.",
            )
        check_output(output, force=saving.force)
    for option, path in outputs:
        if option.role == "report":
            check_format(path)
