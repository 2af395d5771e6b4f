"""The flow model: the one description of every feature."""
