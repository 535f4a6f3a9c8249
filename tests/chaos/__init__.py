"""Seeded faults on a real fleet, whose datasets must equal an undisturbed run's: `python -m tests.chaos`."""
