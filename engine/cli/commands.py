"""The commands, by the module that registers them. A start imports only the one that it needs."""

GROUPS = {
    "audit": ("audit", "seal", "diff"),
    "compare": ("compare", "capture"),
    "drift": ("drift",),
    "reader": ("reader",),
    "prior": ("prior",),
    "runs": ("show", "export", "gate"),
    "about": ("examples", "diagnostics"),
}
COMMANDS = tuple(command for commands in GROUPS.values() for command in commands)


def groups_for(command: str | None) -> list[str]:
    """A saved run may be of any kind, and each group prints its own."""
    return [group for group, commands in GROUPS.items() if command in commands and group != "runs"] or list(GROUPS)
