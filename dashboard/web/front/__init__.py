"""What `nixie web` puts in front of Django, so that a request holds no thread while it waits.

`app` reads each request whole. `light` answers the routes that agents call at every step, and
`waiting` wakes those among them that wait. Django gets everything else.
"""
