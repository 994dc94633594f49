"""The commands: one for each job of the catalogue, and a few tools. Nothing here imports their code."""

from engine.core.catalogue import JOBS

# Each has a class in `tools`.
TOOLS = "show", "export", "gate", "examples", "diagnostics"
COMMANDS = tuple(dict.fromkeys([*(job.command.split()[0] for job in JOBS), *TOOLS]))
