"""This package holds the main window, its open items, the job runner, the theme and the settings."""
