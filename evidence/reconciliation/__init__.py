"""Evidence that comes after an attempt has ended, and what it does to doubt.

A late result, a delivery event or a look-up that shows acceptance is proof. A miss proves nothing.
Each source has a module, and all hand their events to `events`, which weighs them.
"""
