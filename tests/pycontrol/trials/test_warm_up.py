import subprocess
import sys

SCRIPT = """
import gc
from numba.extending import is_jitted
from pycontrol.trials import run, study, warm_up
from pycontrol.trials.evaluate import evaluate

def loaded():
    return {(f.__name__, s) for f in gc.get_objects() if is_jitted(f) for s in f.stats.cache_hits
            + f.stats.cache_misses if f.stats.cache_path}

arms = run.resolve_arms(study.load_study(None))
warm_up._compile_rest(arms[0], arms)
warm_up.load_kernels(arms)
before = loaded()
for arm in arms:
    evaluate(arm.world, arm.controller)
assert {"measure", "_decide"} <= {name for name, _ in before}
assert loaded() == before, loaded() - before
"""


def test_the_two_halves_of_a_first_run_compile_all_that_the_default_trial_calls():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
