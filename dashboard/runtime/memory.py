"""How often Python's collector looks for garbage."""

import gc

NEW_OBJECTS = 20_000  # between two collections; a long list's rows would otherwise cause hundreds


def collect_less() -> None:
    """Call once a process has loaded its modules, which the collector then leaves alone."""
    gc.freeze()
    gc.set_threshold(NEW_OBJECTS)
