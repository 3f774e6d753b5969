"""The targets that the tests of sessions and of random graphs run on."""

TARGETS = ["cpu", "cl"]
