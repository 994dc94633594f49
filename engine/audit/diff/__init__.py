"""A diff finds what differs between two models, by tensor and by setting, however their files are laid out."""
