"""Chat templates are rendered in a process of their own, which runs this file as a script.

Jinja's sandbox keeps a template from reaching Python. Only a process can also be kept from using all time and memory.
"""

import json
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any, NoReturn

TIME_LIMIT_SECONDS = 20

_MEMORY_LIMIT = 2**30
_LONGEST_RENDERING = 2**22
_TODAY = datetime(2025, 3, 14, 15, 9, 26)  # templates print the date, and both sides must get the same one


@dataclass(frozen=True)
class Rendering:
    text: str = ""
    error: str = ""


def render(jobs: Sequence[tuple[str, Mapping[str, Any]]]) -> list[Rendering]:
    """Render each job, which is a template and its variables."""
    try:
        printed = subprocess.run(
            [sys.executable, "-P", __file__],
            input=json.dumps(jobs).encode(),
            capture_output=True,
            timeout=TIME_LIMIT_SECONDS,
            check=True,
        ).stdout
    except subprocess.TimeoutExpired:
        return [Rendering(error=f"it did not end within {TIME_LIMIT_SECONDS} s")] * len(jobs)
    except subprocess.CalledProcessError as error:
        return [Rendering(error=f"its process ended with status {error.returncode}")] * len(jobs)
    return [Rendering(*fields) for fields in json.loads(printed)]


def _serve() -> None:
    """Render the jobs on standard input. This copies transformers' environment, which takes seconds to import."""
    from jinja2 import Template, TemplateError
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def refuse(message: str) -> NoReturn:
        raise TemplateError(message)

    @cache
    def compiled(source: str) -> Template:
        # These tags only mark the assistant's words for training.
        source = re.sub(r"(\{%[-+]?\s*)generation\b", r"\1if true", source)
        return environment.from_string(re.sub(r"(\{%[-+]?\s*)endgeneration\b", r"\1endif", source))

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.globals |= {"raise_exception": refuse, "strftime_now": _TODAY.strftime}
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
    jobs, renderings = json.load(sys.stdin), []
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):  # macOS has no such limit, and a lower one may be set already
            resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_LIMIT, _MEMORY_LIMIT))
    for source, variables in jobs:
        try:
            renderings.append([compiled(source).render(variables)[:_LONGEST_RENDERING], ""])
        except Exception as error:
            renderings.append(["", str(error) or type(error).__name__])
    json.dump(renderings, sys.stdout)


if __name__ == "__main__":
    _serve()
