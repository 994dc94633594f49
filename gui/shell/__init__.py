"""The main window, its open items, the job runner, the theme and settings."""
