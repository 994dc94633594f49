"""This package audits the layouts in which readers are found. It imports no torch and unpickles nothing."""
