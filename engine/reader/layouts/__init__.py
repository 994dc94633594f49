"""The layouts in which readers are found. They import no torch and unpickle nothing."""
