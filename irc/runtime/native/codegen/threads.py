"""The worker threads, which all compiled graphs share.

A job is a kernel and its table of addresses, to be run once for each part. Whoever is awake claims
parts, the caller too, so a job never waits for a thread to wake, and a forked child works alone.
Workers spin briefly between jobs, and then sleep on a lock.
"""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

from irc.runtime.native import machine

_SPINS = 20_000  # About half a millisecond.
_PAUSE = (
    "call void @llvm.aarch64.isb(i32 15)" if machine.IS_ARM else "call void @llvm.x86.sse2.pause()"
)
_SOURCE = """
@busy = internal global i64 0, align 64
@job = internal global ptr null, align 64
@table = internal global ptr null
@unclaimed = internal global i64 0
@finished = internal global i64 0, align 64
@sleepers = internal global [{parts} x {{i64, ptr}}] zeroinitializer, align 64

declare ptr @PyThread_allocate_lock()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare i64 @PyThread_start_new_thread(ptr, ptr)
declare i32 @sched_yield()

; Runs a part if one is left, and tells whether it did.
define internal i1 @claim() {{
  %left = load atomic i64, ptr @unclaimed acquire, align 8
  %any = icmp sgt i64 %left, 0
  br i1 %any, label %try, label %none
try:
  %fewer = sub i64 %left, 1
  %swap = cmpxchg ptr @unclaimed, i64 %left, i64 %fewer acq_rel acquire
  %won = extractvalue {{i64, i1}} %swap, 1
  br i1 %won, label %run, label %again
run:
  %job = load ptr, ptr @job
  %table = load ptr, ptr @table
  %part = sub i64 {parts}, %left
  call void %job(ptr %table, i64 %part)
  atomicrmw add ptr @finished, i64 1 release
  br label %again
again:
  ret i1 true
none:
  ret i1 false
}}

define internal void @work(ptr %asleep) {{
start:
  %own = getelementptr i64, ptr %asleep, i64 1
  %lock = load ptr, ptr %own
  br label %poll
poll:
  %idle = phi i64 [0, %start], [0, %poll], [%longer, %spin], [0, %sleep]
  %worked = call i1 @claim()
  br i1 %worked, label %poll, label %spin
spin:
  call void @relax(i64 %idle)
  %longer = add i64 %idle, 1
  %patient = icmp slt i64 %longer, {spins}
  br i1 %patient, label %poll, label %sleep
sleep:
  store atomic i64 1, ptr %asleep seq_cst, align 8
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %poll
}}

; Now and then it lets another thread have the core, which may be the one that is waited for.
define internal void @relax(i64 %count) {{
  {pause}
  %low = and i64 %count, 511
  %due = icmp eq i64 %low, 511
  br i1 %due, label %yield, label %done
yield:
  call i32 @sched_yield()
  br label %done
done:
  ret void
}}

define void @start(i64 %worker) {{
  %asleep = getelementptr {{i64, ptr}}, ptr @sleepers, i64 %worker
  %own = getelementptr i64, ptr %asleep, i64 1
  %lock = call ptr @PyThread_allocate_lock()
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  store ptr %lock, ptr %own
  call i64 @PyThread_start_new_thread(ptr @work, ptr %asleep)
  ret void
}}

define void @dispatch(ptr %job, ptr %table) {{
start:
  %taken = atomicrmw xchg ptr @busy, i64 1 acquire
  %free = icmp eq i64 %taken, 0
  br i1 %free, label %post, label %alone
alone:
  %part = phi i64 [0, %start], [%next, %alone]
  call void %job(ptr %table, i64 %part)
  %next = add i64 %part, 1
  %more = icmp slt i64 %next, {parts}
  br i1 %more, label %alone, label %done
post:
  store ptr %job, ptr @job
  store ptr %table, ptr @table
  store atomic i64 1, ptr @finished monotonic, align 8
  store atomic i64 {workers}, ptr @unclaimed seq_cst, align 8
  br label %look
look:
  %worker = phi i64 [1, %post], [%following, %looked]
  %asleep = getelementptr {{i64, ptr}}, ptr @sleepers, i64 %worker
  %was = atomicrmw xchg ptr %asleep, i64 0 seq_cst
  %slept = icmp ne i64 %was, 0
  br i1 %slept, label %wake, label %looked
wake:
  %own = getelementptr i64, ptr %asleep, i64 1
  %lock = load ptr, ptr %own
  call void @PyThread_release_lock(ptr %lock)
  br label %looked
looked:
  %following = add i64 %worker, 1
  %others = icmp slt i64 %following, {parts}
  br i1 %others, label %look, label %first
first:
  call void %job(ptr %table, i64 0)
  br label %help
help:
  %helped = call i1 @claim()
  br i1 %helped, label %help, label %wait
wait:
  %waited = phi i64 [0, %help], [%longer, %spin]
  %finished = load atomic i64, ptr @finished acquire, align 8
  %all = icmp eq i64 %finished, {parts}
  br i1 %all, label %release, label %spin
spin:
  call void @relax(i64 %waited)
  %longer = add i64 %waited, 1
  br label %wait
release:
  store atomic i64 0, ptr @busy release, align 8
  br label %done
done:
  ret void
}}
"""


@cache
def dispatcher() -> int:
    """The address of `dispatch(job, table)`. The first call starts the workers."""
    parts = machine.THREADS
    engine: Any = machine.load(
        _SOURCE.format(parts=parts, workers=parts - 1, spins=_SPINS, pause=_PAUSE)
    )
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # The workers run until the process ends.
    start = ctypes.CFUNCTYPE(None, ctypes.c_int64)(engine.get_function_address("start"))
    for worker in range(1, parts):
        start(worker)
    return int(engine.get_function_address("dispatch"))
