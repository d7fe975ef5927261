"""Times the twins of bench/src/kernels: those of kernels.cu through CuPy, and PyTorch's operators."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cupy
import numpy as np
import torch
import torch.nn.functional as F

SOURCE = Path(__file__).with_name("kernels.cu").read_text()
Work = Callable[[], Any]


def report(peer: str, name: str, calls: int, work: Work) -> None:
    times = []
    for _ in range(6):
        torch.cuda.synchronize()
        start = time.perf_counter_ns()
        for _ in range(calls):
            work()
        torch.cuda.synchronize()
        times.append((time.perf_counter_ns() - start) / calls)
    print(f"{peer}\tkernel_{name}\t{statistics.median(times[1:]):.1f}\tns", flush=True)


def raw(name: str, grid: Any, block: Any, *args: Any, fast: bool = False) -> Work:
    """A call of a kernel of kernels.cu. CuPy and PyTorch both use the default stream."""
    kernel = cupy.RawKernel(SOURCE, name, options=("--use_fast_math",) if fast else ())
    args = tuple(np.int32(it) if isinstance(it, int) else cupy.from_dlpack(it) for it in args)
    return lambda: kernel(grid, block, args)


def uniform(low: float, high: float, *shape: int) -> Any:
    return torch.rand(*shape) * (high - low) + low


def stencil() -> None:
    u, out, m = uniform(0, 1, 512, 512, 512), torch.empty(512, 512, 512), slice(1, -1)
    report("cuda", "stencil", 10, raw("stencil", (4, 256, 512), (128, 2), u, out, 512))
    around = u[m, m, :-2] + u[m, m, 2:] + u[m, :-2, m] + u[m, 2:, m] + u[:-2, m, m] + u[2:, m, m]
    u[m, m, m] = 0.4 * u[m, m, m] + 0.1 * around
    assert torch.allclose(out, u, atol=1e-5)


def nbody() -> None:
    bodies, out = uniform(0, 1, 32768, 4), torch.empty(32768, 4)
    report("cuda", "nbody", 3, raw("nbody", (256,), (128,), bodies, out, 32768, fast=True))
    d = bodies[None, :, :3] - bodies[:64, None, :3]
    pull = bodies[None, :, 3] * (0.01 + (d * d).sum(2)) ** -1.5
    assert torch.allclose(out[:64, :3], (d * pull[..., None]).sum(1), atol=0.33, rtol=1e-3)


def black_scholes(name: str, fast: bool) -> None:
    n = 1 << 24
    s, k, t = uniform(5, 30, n), uniform(1, 100, n), uniform(0.25, 10, n)
    call, put = torch.empty(n), torch.empty(n)
    report("cuda", name, 10, raw("black_scholes", (n // 256,), (256,), s, k, t, call, put, fast=fast))
    spread, strike = 0.3 * t.sqrt(), k * (-0.02 * t).exp()
    d1 = ((s / k).log() + 0.065 * t) / spread
    cdf1, cdf2 = (0.5 + 0.5 * (d * 0.5**0.5).erf() for d in (d1, d1 - spread))
    expected = s * cdf1 - strike * cdf2
    assert torch.allclose(call, expected, atol=2e-4, rtol=1e-4)
    assert torch.allclose(put, expected - s + strike, atol=2e-4, rtol=1e-4)


def transpose() -> None:
    x, out = uniform(-1, 1, 8192, 8192), torch.empty(8192, 8192)
    report("cuda", "transpose", 10, raw("transpose", (128, 128), (64, 4), x, out, 8192))
    assert torch.equal(out, x.t())


def histogram() -> None:
    x, bins = torch.randint(0, 256, (1 << 26,), dtype=torch.uint8), torch.zeros(256, dtype=torch.int32)
    blocks = 8 * torch.cuda.get_device_properties(0).multi_processor_count
    count = raw("histogram", (blocks,), (256,), x, bins, 1 << 22)
    report("cuda", "histogram", 10, lambda: (bins.zero_(), count()))
    assert torch.equal(bins.long(), torch.bincount(x))


def rows(suffix: str, width: int) -> None:
    x, weights = uniform(-4, 4, 8192, width), uniform(0.5, 1.5, width)
    report("pytorch", "softmax" + suffix, 10, lambda: torch.softmax(x, 1))
    report("pytorch", "rmsnorm" + suffix, 10, lambda: F.rms_norm(x, (width,), weights, 1e-6))


def matvec() -> None:
    matrix, x, y = (uniform(-1, 1, *shape).bfloat16() for shape in [(8192, 2048), (2048,), (8192,)])
    report("pytorch", "matvec", 100, lambda: torch.mv(matrix, x, out=y))


def products() -> None:
    """cuBLAS, through PyTorch. Every product has `f32` results, and none uses `tf32`."""
    a, b = uniform(-1, 1, 4096, 4096), uniform(-1, 1, 4096, 4096)
    report("cublas", "gemm_f32", 3, lambda: torch.mm(a, b))
    for n in (4096, 8192):
        a, b = uniform(-1, 1, n, n).bfloat16(), uniform(-1, 1, n, n).bfloat16()
        report("cublas", f"gemm_bf16_{n}", 10, lambda: torch.mm(a, b, out_dtype=torch.float32))


def attention() -> None:
    q, k, v = (uniform(-most, most, 1, 32, 4096, 128).bfloat16() for most in (8, 1, 1))
    report("pytorch", "attention", 10, lambda: F.scaled_dot_product_attention(q, k, v, is_causal=True))


if __name__ == "__main__":
    torch.set_default_device("cuda")
    torch.set_grad_enabled(False)
    stencil()
    nbody()
    black_scholes("black_scholes", fast=False)
    black_scholes("black_scholes_fast", fast=True)
    transpose()
    histogram()
    rows("", 4096)
    rows("_3001", 3001)
    matvec()
    attention()
    products()
