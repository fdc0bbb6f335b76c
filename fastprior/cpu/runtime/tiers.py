"""Tiers: classes of processors that run the same machine code, so that a cache can travel.

On x86-64 they are the standard's microarchitecture levels. Code for a tier gives the same bits as
code for one processor, and is about as quick.
"""

import functools
import hashlib
import platform

import llvmlite.binding as llvm
import numba

_V2 = {"cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"}
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_V4 = _V3 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}
_X86 = {"x86-64-v4": _V4, "x86-64-v3": _V3, "x86-64-v2": _V2}
_ARM: dict[str, set[str]] = {"arm64": set()}
# This architecture's, from the best down, with the features that each needs.
TIERS = {"x86_64": _X86, "amd64": _X86, "aarch64": _ARM, "arm64": _ARM}.get(
    platform.machine().lower(), {}
)


def environment_for(tier: str) -> dict[str, str]:
    """A process with these variables compiles for the tier."""
    # By itself LLVM would vectorise this tier's loops at half of its width.
    features = "-prefer-256-bit" if tier == "x86-64-v4" else ""
    return {"NUMBA_CPU_NAME": "generic" if tier in _ARM else tier, "NUMBA_CPU_FEATURES": features}


def _host_features() -> set[str]:
    try:
        return {name for name, is_there in llvm.get_host_cpu_features().items() if is_there}
    except RuntimeError:  # LLVM cannot tell them on every system.
        return set()


@functools.cache
def own_target() -> str:
    """What this process compiles for: a tier, or else the name and a hash of its processor."""
    name, features = numba.config.CPU_NAME, numba.config.CPU_FEATURES
    for tier in TIERS:
        if (name, features) == tuple(environment_for(tier).values()):
            return tier
    if features is None:
        features = sorted(_host_features())
    digest = hashlib.sha256(repr((features, numba.config.ENABLE_AVX)).encode())
    return f"{name or llvm.get_host_cpu_name()}-{digest.hexdigest()[:8]}"


@functools.cache
def runnable_tiers() -> list[str]:
    """From the best down. Numba's settings that mask a feature of the processor hold here too."""
    features = _host_features()
    name, listed = numba.config.CPU_NAME, numba.config.CPU_FEATURES
    if listed is not None:
        signed = [feature.strip() for feature in listed.split(",")]
        features -= {feature[1:] for feature in signed if feature.startswith("-")}
        if name:  # The processor is another, and has only what its tier or the list says.
            features &= TIERS.get(name, set()) | {feature.lstrip("+") for feature in signed}
    if not numba.config.ENABLE_AVX:
        features.discard("avx")
    return [tier for tier, needed in TIERS.items() if needed <= features]


def loadable_targets() -> list[str]:
    """In the order in which the cache is searched."""
    return list(dict.fromkeys([own_target(), *runnable_tiers()]))
