"""How CPU code is compiled, found and run.

    marks, primitives     what compiled code is written with; `vectors` helps to write primitives
    words, launch         how it is called
    loading               finds a loop's machine code: `built` in the wheel, cached, or compiled
    fingerprint           the names that it is found by
    compiler              Python to LLVM's IR, by Numba, with `lowering` and `intrinsics`
    machine_code          IR to machine code, and that into memory
    threads, team, schedule, signals    run launches on many threads

Only `compiler` imports Numba, and only when something must be compiled.
"""
