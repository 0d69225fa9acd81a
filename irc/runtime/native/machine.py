"""The host's processor, and LLVM's compiler for it."""

from __future__ import annotations

import os
from typing import Any

import llvmlite.binding as llvm

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

_FEATURES = llvm.get_host_cpu_features()
IS_ARM = llvm.get_process_triple().startswith(("aarch64", "arm64"))
VECTOR_BYTES = 64 if _FEATURES.get("avx512f") else 32 if _FEATURES.get("avx") else 16
REGISTERS = 32 if VECTOR_BYTES == 64 or IS_ARM else 16
LANES = VECTOR_BYTES // 4
HAS_FMA = bool(_FEATURES.get("fma")) or IS_ARM
CACHE_LINE = 64


def _thread_count() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked) > 0:
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


THREADS = _thread_count()


def load(text: str) -> Any:
    """An execution engine. The code lives as long as it does."""
    target = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=_FEATURES.flatten(), opt=2, jit=True
    )
    module = llvm.parse_assembly(text)  # A context of its own could be collected before its engine.
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    # The code is already in vectors and tiles, so a short pipeline loses nothing.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options(2)))
    engine = llvm.create_mcjit_compiler(module, target)
    engine.finalize_object()
    return engine
