"""From a form to machine code in this process."""

import threading
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from .. import cache
from ..forms import Form
from .machine import host
from .programs import build

_lock = threading.Lock()


class Kernel(NamedTuple):
    address: int
    scratch_size: int
    engine: Any  # owns the memory at the address


def _target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(host().name, host().features, opt=2, jit=True)


def _compile(form: Form, owner: int, wanted: tuple[int, ...], itemsize: int) -> bytes:
    frame = build(form, owner, wanted, itemsize)
    machine = _target_machine()
    frame.code.module.triple = machine.triple
    frame.code.module.data_layout = str(machine.target_data)
    module = llvm.parse_assembly(str(frame.code.module), llvm.create_context())
    module.verify()
    # The code is already vectorised and scheduled. A full pipeline would take ten times as long,
    # and would hoist broadcasts out of loops only to spill them.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return frame.scratch_size.to_bytes(8) + machine.emit_object(module)


def load_kernel(form: Form, owner: int, wanted: tuple[int, ...], itemsize: int) -> Kernel:
    generator = cache.source_digest(Path(__file__).parents[1]), llvmlite.__version__
    key = generator, host(), form.key, owner, wanted, itemsize
    with _lock:
        stored = cache.load(key) or cache.store(key, _compile(form, owner, wanted, itemsize))
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
        code = stored[8:]
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        address = engine.get_function_address("kernel")
    return Kernel(address, int.from_bytes(stored[:8]), (engine, code))
