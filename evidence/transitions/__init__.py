"""The only writers of a run's, a step's and an attempt's status: one module for each.

To add a status, add it to its enum in `evidence.models`, give it transitions in the table at the
top of its module here, and draw them in docs/architecture.md. A test compares the two.
"""
