"""Work that runs elsewhere: its failures come in as records, and replays are handed back."""
