"""The server's side of the guard: for agents that make their calls in their own process.

An agent holds a run (`holds`), asks before each call (`asking`, which `matching` answers from the
stored steps) and sends its receipt (`reporting`). `lapses` and `watch` deal with its silence, and
`agents` hands waiting runs to the processes that serve them. `waking` calls for those that cannot
keep a process waiting.
"""
