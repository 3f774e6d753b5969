"""Schedules for GPUs: a task is one work-item, and a team of them is a work-group."""
