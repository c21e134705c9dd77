"""Kills agents in the middle of their work: guarded ones, and for comparison durable ones.

`world` is the model and the provider, and deals the kills out. `set_ups` and `guarded` say how each
kind of agent is brought back. `processes/` is what runs in the agents.
"""
