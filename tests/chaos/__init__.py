"""Seeded faults on a real fleet, whose files must equal an undisturbed run's: `python -m tests.chaos`."""
