"""The formats of `dumpdata` and `loaddata`, amended so that the audit chain survives them."""
