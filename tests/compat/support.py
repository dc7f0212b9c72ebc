import subprocess
import sys


def run(code, *args, status=0):
    """What `code` prints in a new interpreter."""
    command = [sys.executable, "-W", "error::UserWarning", "-c", code, *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.returncode == status, done.stderr
    return done.stdout.strip()
