"""Build the pause container's program, which sleeps for ever and leaves no zombie processes.

With it, a rehearsal needs no image but the user's, even if that has no shell. The machine code is
assembled from pause_x86_64.s and pause_arm64.s. After a change to one of those files,
tests/engines/test_pause.py fails, and prints the new code to put here. Kubernetes' own version is
https://github.com/kubernetes/kubernetes/blob/v1.31.0/build/pause/linux/pause.c
"""

import struct

from lameduck.model.errors import LameduckError

_X86_64 = "6a006a006a006a01bf110000004889e631d241ba08000000b80d0000000f05b8220000000f05ebf7"
_ARM64 = (
    "290080d2ff7fbfa9e97fbfa9200280d2e1030091020080d2030180d2c81080d2010000d4"
    "000080d2010080d2030080d2280980d2010000d4fbffff17"
)
_EM_X86_64, _EM_AARCH64 = 62, 183
_ELF_HEADER, _PROGRAM_HEADER = struct.Struct("<16sHHIQQQIHHH6x"), struct.Struct("<IIQQQQQQ")
_LOAD_ADDRESS = 0x400000


def pause_program(architecture: str) -> bytes:
    """Return a static ELF executable for a pod's pause container, for this CPU architecture.

    Raise `LameduckError` unless it is x86-64 or arm64.
    """
    if architecture in ("x86_64", "amd64"):
        return _executable(_EM_X86_64, bytes.fromhex(_X86_64))
    if architecture in ("aarch64", "arm64"):
        return _executable(_EM_AARCH64, bytes.fromhex(_ARM64))
    raise LameduckError(f"pods can be rehearsed on x86-64 and arm64, not on {architecture}")


def _executable(machine: int, code: bytes) -> bytes:
    headers_size = _ELF_HEADER.size + _PROGRAM_HEADER.size
    entry, size = _LOAD_ADDRESS + headers_size, headers_size + len(code)
    # The file is a 64-bit, little-endian ET_EXEC (2), with one program header and no sections.
    layout = (_ELF_HEADER.size, 0, 0, _ELF_HEADER.size, _PROGRAM_HEADER.size, 1)
    header = _ELF_HEADER.pack(b"\x7fELF\2\1\1", 2, machine, 1, entry, *layout)
    # One PT_LOAD (1) segment maps the whole file as readable and executable (5).
    segment = _PROGRAM_HEADER.pack(1, 5, 0, _LOAD_ADDRESS, _LOAD_ADDRESS, size, size, 0x10000)
    return header + segment + code
