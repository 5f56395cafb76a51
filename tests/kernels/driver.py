"""Builds plugins/tests/kernels/driver.cpp and talks to it."""

import ctypes
import io
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path

import torch

SOURCE = Path(__file__).parents[2] / "plugins/tests/kernels"
ANSWER = struct.Struct("128s16sQQii")


@dataclass
class Answer:
    invalid: str
    kernel: str
    workspace_used: int
    workspace_bound: int
    status: int
    bad_count: int
    output: torch.Tensor | None = None


def raw(tensor):
    return ctypes.string_at(tensor.data_ptr(), tensor.nbytes) if tensor.numel() else b""


def request(problem, tuning, launch, in_place=False, unaligned=False, vector_atomics=True, missing=0):
    flags = struct.pack("6i", launch, tuning is None, in_place, unaligned, vector_atomics, missing)
    return flags + bytes(problem) + (b"" if tuning is None else bytes(tuning))


def read_answer(stream):
    invalid, kernel, *numbers = ANSWER.unpack(stream.read(ANSWER.size))
    return Answer(invalid.rstrip(b"\0").decode(), kernel.rstrip(b"\0").decode(), *numbers)


class Driver:
    def __init__(self, folder, sanitizers):
        flags = f"-O1 -g1 -Werror -fsanitize={sanitizers} -fno-sanitize-recover=all"
        for arguments in (["-S", SOURCE, "-B", folder, f"-DCMAKE_CXX_FLAGS={flags}"], ["--build", folder]):
            subprocess.run(["cmake", *arguments], check=True)
        # GCC's sanitizers cannot start under the widest address randomisation of recent Linux kernels.
        self.command = ["setarch", "--addr-no-randomize", folder / "driver"]

    def ask(self, requests):
        result = subprocess.run(self.command, input=b"".join(requests), capture_output=True, timeout=600)
        assert (result.returncode, result.stderr.decode()[:6000]) == (0, "")
        return io.BytesIO(result.stdout)

    def plan(self, problems, tuning=None, **conditions):
        """Plans each problem, and launches it with null pointers."""
        stream = self.ask(request(problem, tuning, False, **conditions) for problem in problems)
        return [read_answer(stream) for _ in problems]

    def run(self, cases, tensors, missing_workspace=0):
        stream = self.ask(
            request(c.problem(), c.geometry.tuning, True, c.in_place, c.unaligned, missing=missing_workspace)
            + b"".join(map(raw, inputs))
            for c, inputs in zip(cases, tensors, strict=True)
        )
        answers = []
        for data, _, _ in tensors:
            answers.append(read_answer(stream))
            answers[-1].output = output = torch.empty_like(data)
            ctypes.memmove(output.data_ptr(), stream.read(data.nbytes), data.nbytes)
        return answers
