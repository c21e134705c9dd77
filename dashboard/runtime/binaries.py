"""Finds PostgreSQL's programs on this machine, or else fetches conda-forge's build."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from evidence.errors import ConfigError

OLDEST = 15
FETCHED = 17  # for a new cluster
# Where packages put the server without adding it to PATH: Debian, Red Hat, Homebrew.
USUAL_PLACES = ["usr/lib/postgresql/*/bin", "usr/pgsql-*/bin", "opt/homebrew/opt/postgresql*/bin"]


def find(home: Path, major: int | None) -> Path:
    """The folder of programs for a cluster of that major version, or for a new one."""
    if chosen := os.environ.get("NIXIE_PG_BIN"):
        if _fits(Path(chosen), major):
            return Path(chosen).resolve()
        needed = f"{major}, which made the data in {home}" if major else f"{OLDEST} or later"
        raise ConfigError(f"NIXIE_PG_BIN: {chosen} has no postgres and initdb of version {needed}")
    prefix = home / f"postgresql-{major or FETCHED}"
    if (prefix / "complete").exists():
        return prefix / "bin"
    for folder in _on_this_machine():
        if _fits(folder, major):
            return folder
    _fetch(prefix, major or FETCHED)
    return prefix / "bin"


def _on_this_machine() -> Iterator[Path]:
    if folder := _output("pg_config", "--bindir"):
        yield Path(folder)
    if program := shutil.which("postgres"):
        yield Path(program).resolve().parent
    for pattern in USUAL_PLACES:
        yield from sorted(Path("/").glob(pattern), reverse=True)


def _fits(folder: Path, major: int | None) -> bool:
    version = re.search(r"\d+", _output(str(folder / "postgres"), "--version"))
    if not version or not (folder / "initdb").exists():
        return False
    if major:
        return int(version[0]) == major
    return int(version[0]) >= OLDEST


def _output(*command: str) -> str:
    with suppress(OSError):
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    return ""


def _fetch(prefix: Path, major: int) -> None:
    import rattler

    async def install(cache: Path) -> None:
        packages = await rattler.solve(
            ["conda-forge"],
            [f"postgresql {major}.*"],
            gateway=rattler.Gateway(cache_dir=cache),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(packages, prefix, cache_dir=cache, show_progress=sys.stderr.isatty())

    print(f"Fetching PostgreSQL {major} from conda-forge, once, into {prefix}", file=sys.stderr)
    shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted try left
    umask = os.umask(0o022)  # under root, another user runs these programs
    try:
        with TemporaryDirectory(dir=prefix.parent) as cache:
            asyncio.run(install(Path(cache)))
    except Exception as error:
        raise ConfigError(
            f"PostgreSQL {major} is not installed and could not be fetched; install it or set "
            f"DATABASE_URL ({error})"
        ) from None
    finally:
        os.umask(umask)
    (prefix / "complete").touch()
