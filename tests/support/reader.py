"""A program that follows a page: it runs the blocks in `blocks.json`, and writes how each ended.

The Python blocks share this process, which saves importing PyTorch for each, but share no variable.
"""

import contextlib
import io
import json
import runpy
import subprocess
import traceback
from pathlib import Path


def run_shell(code):
    done = subprocess.run(["bash", "-ec", code], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.returncode, done.stdout


def run_python(code):
    Path("script.py").write_text(code)
    try:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            runpy.run_path("script.py")
    except Exception as error:
        return type(error).__name__, traceback.format_exc()
    return 0, printed.getvalue()


if __name__ == "__main__":
    blocks = json.loads(Path("blocks.json").read_text())
    endings = [{"sh": run_shell, "python": run_python}[language](code) for language, code in blocks]
    Path("endings.json").write_text(json.dumps(endings))
