import io

import pytest
from django.core.management import call_command


@pytest.fixture
def load(db, tmp_path):
    """Runs the command. Returns its exit code, its summary and its refusals."""

    def run(content, *options):
        (file := tmp_path / "in.json").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        out, err, code = io.StringIO(), io.StringIO(), 0
        try:
            call_command("import", str(file), *options, stdout=out, stderr=err)
        except SystemExit as exit:
            code = exit.code
        return (
            code,
            out.getvalue().strip(),
            [line for line in err.getvalue().splitlines() if "So far" not in line],
        )

    return run
