"""The studies that can be reproduced."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from cosim.errors import InputError, suggest

if TYPE_CHECKING:
    from cosim.reports.page import Block
    from pycontrol.reproduce.bench import Bench

# Each names a `PublishedStudy`, as "module:attribute".
STUDIES = {
    "g2p2c-benchmark": "pycontrol.reproduce.g2p2c.study:STUDY",
    "unannounced-ppo": "pycontrol.reproduce.unannounced_ppo.study:STUDY",
    "mdi-sac": "pycontrol.reproduce.mdi_sac.study:STUDY",
}


@dataclass(frozen=True, kw_only=True)
class PublishedStudy:
    title: str
    citation: str
    policies: tuple[str, ...]  # Shipped policies that it uses. Retraining runs their recipes.
    run: Callable[["Bench"], Sequence["Block"]]  # Runs the arms, and returns the report's body.


def load_published_study(name: str) -> PublishedStudy:
    if name not in STUDIES:
        raise InputError(f"There is no study '{name}' to reproduce. {suggest(name, STUDIES)}")
    return resolve_name(STUDIES[name])
