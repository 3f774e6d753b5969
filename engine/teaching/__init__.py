"""New classes from a few examples each, on the embedding of a network that stays as it is."""
