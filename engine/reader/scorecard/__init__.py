"""This package asks a corpus the user's own questions, and counts the wrong answers by their cause."""
