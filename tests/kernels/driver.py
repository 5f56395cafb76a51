"""Talks to the drivers of plugins/tests/kernels."""

import ctypes
import io
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path

import torch

from plugins.bench.binding import make_message_problem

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
    order: tuple = ()


def raw(tensor):
    return ctypes.string_at(tensor.data_ptr(), tensor.nbytes) if tensor.numel() else b""


def request(problem, tuning, launch, in_place=False, unaligned=False, vector_atomics=True, missing=0):
    flags = struct.pack("6i", launch, tuning is None, in_place, unaligned, vector_atomics, missing)
    return flags + bytes(problem) + (b"" if tuning is None else bytes(tuning))


def read_answer(stream):
    invalid, kernel, *numbers = ANSWER.unpack(stream.read(ANSWER.size))
    return Answer(invalid.rstrip(b"\0").decode(), kernel.rstrip(b"\0").decode(), *numbers)


def read_like(stream, tensor, dtype=None):
    output = torch.empty_like(tensor, dtype=dtype)
    ctypes.memmove(output.data_ptr(), stream.read(output.nbytes), output.nbytes)
    return output


@dataclass
class Driver:
    folder: Path

    def ask(self, requests, program="driver"):
        # GCC's sanitizers cannot start under the widest address randomisation of recent Linux kernels.
        command = ["setarch", "--addr-no-randomize", self.folder / program]
        result = subprocess.run(command, input=b"".join(requests), capture_output=True, timeout=600)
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
            answers[-1].output = read_like(stream, data)
        return answers

    def plan_messages(self, problems, tuning=None):
        stream = self.ask((request(problem, tuning, False) for problem in problems), "message_driver")
        return [read_answer(stream) for _ in problems]

    def run_messages(self, cases, tensors, orders=None):
        """Sorts each index and passes the messages; with `orders`, along those and the index as it is."""
        requests = []
        for case, inputs, order in zip(cases, tensors, orders or [None] * len(cases), strict=True):
            problem = make_message_problem(*inputs, case.reduction, case.include_self)
            given = [] if order is None else [order]
            head = request(problem, case.graph.tuning, 1 + len(given), case.in_place, case.unaligned)
            requests.append(head + b"".join(map(raw, [*inputs, *given])))
        stream = self.ask(requests, "message_driver")
        answers = []
        for data, index, *_ in tensors:
            answers.append(read_answer(stream))
            answers[-1].order = tuple(read_like(stream, index, torch.int32) for _ in range(2))
            answers[-1].output = read_like(stream, data)
        return answers
