"""Run every benchmark, each in a process of its own; or one of them, with its arguments."""

import subprocess
import sys

SCRIPTS = "fitting estimators inference metrics sheets report images commands shapes accuracy coverage"

for script in sys.argv[1:2] or SCRIPTS.split():
    print(f"\n## {script}\n", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{script}", *sys.argv[2:]], check=True)
