"""The place for defects that are written without sight of the checks, once those are frozen.

Each is written as in `defects.py`, under `@held_out(cause, source, hosts)`. Once a check has been
changed with them in view, they move there.
"""

from functools import partial

from defects import defect

HELD_OUT = {}
held_out = partial(defect, zoo=HELD_OUT)
