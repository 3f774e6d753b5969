"""The kernel language: its builder, tensor views and elementary functions."""
