"""Times a sparse product, and an iteration of `cg`, in SciPy or CuPy (cuSPARSE).

Usage: solve.py scipy|cupy. The problems are those of examples/solve, and
bcsstk13.mtx is looked for in $CROSSLANE_MATRICES.
"""

import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse
import scipy.sparse.linalg

# The largest problem stops early on a CPU, as ours does.
CPU_ITERATIONS_1E6 = 100


def poisson(side: int) -> Any:
    line = scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(side, side))
    return scipy.sparse.kronsum(line, line, format="csr")


def modules(peer: str) -> tuple[Any, Any]:
    """The peer's arrays and sparse matrices."""
    if peer == "scipy":
        return np, scipy.sparse
    import cupy
    import cupyx.scipy.sparse.linalg

    return cupy, cupyx.scipy.sparse


def product_ns(peer: str, matrix: Any) -> float:
    arrays, sparse = modules(peer)
    a, x = sparse.csr_matrix(matrix), arrays.ones(matrix.shape[0])
    calls, times = (10 if peer == "cupy" else 1), []
    for _ in range(8):
        start = time.perf_counter_ns()
        for _ in range(calls):
            y = a @ x
        if peer == "cupy":
            arrays.cuda.Device().synchronize()
        times.append((time.perf_counter_ns() - start) / calls)
    assert abs(float(y.sum()) - matrix.sum()) <= 1e-12 * abs(matrix).sum()
    return statistics.median(times[1:])


def iteration_ns(peer: str, matrix: Any, limit: int | None) -> float:
    arrays, sparse = modules(peer)
    a, b = sparse.csr_matrix(matrix), arrays.ones(matrix.shape[0])
    inverse = 1 / a.diagonal()
    jacobi = sparse.linalg.LinearOperator(a.shape, matvec=lambda r: inverse * r, dtype=a.dtype)
    times = []
    for _ in range(4):
        steps: list[None] = []
        start = time.perf_counter_ns()
        x, status = sparse.linalg.cg(
            a, b, rtol=1e-8, maxiter=limit, M=jacobi, callback=lambda _: steps.append(None)
        )
        times.append((time.perf_counter_ns() - start) / len(steps))
        residual = float(arrays.linalg.norm(b - a @ x) / arrays.linalg.norm(b))
        assert status == limit or residual < 1e-6, residual
    return statistics.median(times[1:])


def main(peer: str) -> None:
    file = Path(os.environ.get("CROSSLANE_MATRICES", "."), "bcsstk13.mtx")
    problems = {"1e4": poisson(100), "1e6": poisson(1000)}
    if file.exists():
        problems["bcsstk13"] = scipy.io.mmread(file)
    for name, matrix in problems.items():
        limit = CPU_ITERATIONS_1E6 if (peer, name) == ("scipy", "1e6") else None
        print(f"{peer}\tsparse_{name}\t{product_ns(peer, matrix):.1f}\tns", flush=True)
        if "solve" in os.environ.get("PEER_WORKLOADS", "solve"):
            print(f"{peer}\tsolve_{name}\t{iteration_ns(peer, matrix, limit):.1f}\tns", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
