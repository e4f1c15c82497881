"""The defects that were written after the checks were frozen. No check was tuned on them.

Each is written as in `defects.py`, under `@held_out(cause, source, hosts)`.
"""

from functools import partial

from defects import defect

HELD_OUT = {}
held_out = partial(defect, zoo=HELD_OUT)
