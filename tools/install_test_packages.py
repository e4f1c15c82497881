"""Install what the tests need from conda-forge: PyFMI, with its Python, and Node.

PyFMI's makers publish it there; the release on PyPI dates from 2018. `make test` runs this.
"""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve

PACKAGES = ["python=3.11", "pip", "pyfmi", "nodejs"]


async def create(prefix: str) -> None:
    records = await solve(["conda-forge"], PACKAGES, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(sys.argv[1]))
    os._exit(0)  # rattler's threads can abort a Python that is shutting down.
