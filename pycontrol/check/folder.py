"""The output folder of a check."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cosim.errors import InputError
from cosim.files.atomic import write_text
from pycontrol.check.findings import JUNIT, REPORT, Verdict
from pycontrol.check.junit import junit_xml
from pycontrol.check.report import write_report
from pycontrol.check.studies import study_text


def refuse_occupied(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file, but --out names a folder. Choose another.")
    if out.exists() and (names := [p.name for p in out.iterdir() if not p.name.startswith(".")]):
        held = "a finished check" if JUNIT in names else f"other files, such as '{min(names)}'"
        raise InputError(f"{out} already holds {held}. Choose a new or empty --out.")
    nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"Cannot write to {out}: {nearest} is not a folder that you may write to.")


def write_folder(
    out: Path, verdict: Verdict, controller: object, options: Mapping[str, Any]
) -> None:
    refuse_occupied(out)  # Another check may have finished while this one ran.
    for finding in verdict.findings:
        if finding.study:
            write_text(out / finding.study, study_text(finding, controller, options, verdict.seed))
    write_report(out / REPORT, verdict)
    write_text(out / JUNIT, junit_xml(verdict))
