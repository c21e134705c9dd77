"""Steps that wait: for a person's approval, for a time, or for a signal.

A run *waits* while one of its steps does. Its stored status stays `running`, as a guarded agent may
go on with other calls meanwhile. Everything here needs the run's lock.
"""
