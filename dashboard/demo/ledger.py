"""What the stand-ins really did, kept in a file of their own."""

import json
import threading
from collections import Counter
from pathlib import Path
from typing import Any

from django.utils import timezone

SHOWN = 100
Entry = dict[str, Any]


class Ledger:
    """The effects so far. Hold `lock` to look one up and add it in one go."""

    def __init__(self, file: Path) -> None:
        self.lock = threading.RLock()
        self._file = file
        self._entries: list[Entry] = []
        self._by_key: dict[str, Entry] = {}
        self._copies: Counter[tuple[str, str]] = Counter()
        file.touch()
        for line in file.read_text().splitlines():
            self._keep(json.loads(line))

    def add(self, kind: str, summary: str, *, id: str = "", key: str = "", note: str = "") -> Entry:
        """Note an effect. One with the same summary is a duplicate, whatever its key or amount."""
        with self.lock, self._file.open("a") as file:
            entry = {"kind": kind, "summary": summary, "key": key, "note": note}
            entry["id"] = id or f"{kind[:2].lower()}_{len(self._entries) + 7000}"
            entry["at"] = timezone.now().isoformat()
            file.write(json.dumps(entry) + "\n")
            return self._keep(entry)

    def under(self, key: str) -> Entry | None:
        """The latest effect with this idempotency key."""
        return self._by_key.get(key)

    def report(self, query: str) -> dict[str, Any]:
        """The newest entries that contain `query`, and the totals of all."""
        with self.lock:
            matches = [entry for entry in reversed(self._entries) if _contains(entry, query)]
            return {
                "entries": matches[:SHOWN],
                "totals": Counter(sorted(entry["kind"] for entry in self._entries)),
                "duplicates": len(self._entries) - len(self._copies),
            }

    def _keep(self, entry: Entry) -> Entry:
        what = entry["kind"], entry["summary"].lstrip("0123456789.")
        self._copies[what] += 1
        entry["copy"] = self._copies[what]
        self._entries.append(entry)
        self._by_key[entry["key"]] = entry
        return entry


def _contains(entry: Entry, query: str) -> bool:
    return query.lower() in str(list(entry.values())).lower()
