"""The command's report, printed and saved again after every result, so that a run cut short keeps them."""

import json
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from .parts import Part
from .results import Result


class ResultFile:
    def __init__(self, path: Path, gpu: str | None, parts: Sequence[Part]) -> None:
        self._path, self._gpu = path, gpu
        self._started = time.monotonic()
        self._lock = threading.Lock()
        self._stages: dict[str, dict[str, Any]] = {
            part.name: {"name": part.name, "status": "unfinished", "detail": "", "results": []}
            for part in parts
        }
        where = gpu or "Dry run on host threads, which shows nothing about a GPU or about speed"
        print(f"{where}; PyTorch {torch.__version__}", flush=True)

    def add(self, part: Part, result: Result) -> None:
        if self._gpu is None and part.times and result["status"] != "failed":
            # The host's times mean nothing.
            result = {"name": result["name"], "status": result["status"], "detail": ""}
        result["status"] = self._worded(result["status"])
        with self._lock:
            self._stages[part.name]["results"].append(result)
            status = "" if result["status"] == self._worded("passed") else f"{result['status']}: "
            print(f"  {result['name']:44} {status}{result['detail']}", flush=True)
            self._save()

    def finish(self, part: Part, status: str, detail: str) -> None:
        with self._lock:
            self._stages[part.name] |= {"status": self._worded(status), "detail": detail}
            print(f"{part.name:17} {self._worded(status):9} {detail}", flush=True)
            self._save()

    def exit_code(self) -> int:
        statuses = {stage["status"] for stage in self._stages.values()}
        if statuses & {"failed", "unfinished"}:
            return 1
        return 3 if statuses == {"skipped"} else 0

    def _worded(self, status: str) -> str:
        return "rehearsed" if status == "passed" and self._gpu is None else status

    def _save(self) -> None:
        content = {
            "gpu": self._gpu,
            "torch": torch.__version__,
            "ok": self.exit_code() == 0,
            "seconds": round(time.monotonic() - self._started),
            "stages": list(self._stages.values()),
        }
        partial = self._path.with_name(self._path.name + ".partial")
        partial.write_text(json.dumps(content, indent=2) + "\n")
        partial.replace(self._path)
