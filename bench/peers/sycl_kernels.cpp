// The SYCL twins of bench/src/kernels, for DPC++ on the CPU device.
#include "bench.h"
#include <cmath>
#include <sycl/sycl.hpp>

using sycl::nd_item, sycl::nd_range;
using bf16 = sycl::ext::oneapi::bfloat16;
constexpr size_t ROWS = 8192;
static sycl::queue q(sycl::cpu_selector_v, sycl::property::queue::in_order{});

template <class T> struct Array {
  T *at;
  Array(size_t len, float low = 0, float high = 0) : at(sycl::malloc_shared<T>(len, q)) {
    check(at != nullptr, "allocation");
    for (size_t i = 0; i < len; i++) at[i] = T(low + (high - low) * float(drand48()));
  }
  ~Array() { sycl::free(at, q); }
};

template <class Work> static void report(const char *name, Work work) {
  static Work *current;
  current = &work;
  latency("dpcpp", name, [](int) {
    double start = now_ns();
    (*current)(), q.wait();
    return now_ns() - start;
  }, 1);
}

static void near(double found, double expected, double tolerance, const char *what) {
  check(std::abs(found - expected) <= tolerance, what);
}

static void stencil() {
  constexpr size_t n = 512;
  Array<float> from(n * n * n, 0, 1), to(n * n * n);
  auto point = [u = from.at](size_t i) {
    return 0.4f * u[i] + 0.1f * (u[i - 1] + u[i + 1] + u[i - n] + u[i + n] + u[i - n * n] + u[i + n * n]);
  };
  report("kernel_stencil", [&] {
    q.parallel_for(sycl::range<3>(n, n, n), [=, u = from.at, out = to.at](sycl::id<3> at) {
      size_t z = at[0], y = at[1], x = at[2], i = (z * n + y) * n + x;
      out[i] = x == 0 || y == 0 || z == 0 || x == n - 1 || y == n - 1 || z == n - 1 ? u[i] : point(i);
    });
  });
  near(to.at[3 * n * n + 2 * n + 1], point(3 * n * n + 2 * n + 1), 1e-5, "stencil");
}

static void nbody() {
  constexpr size_t n = 8192;
  Array<float> from(4 * n, 0, 1), to(4 * n);
  auto bodies = (sycl::float4 *)from.at, out = (sycl::float4 *)to.at;
  auto add_pull = [](sycl::float4 &sum, sycl::float4 me, sycl::float4 other) {
    float x = other[0] - me[0], y = other[1] - me[1], z = other[2] - me[2];
    float r = sycl::rsqrt(0.01f + x * x + y * y + z * z), pull = other[3] * r * r * r;
    sum[0] += x * pull, sum[1] += y * pull, sum[2] += z * pull;
  };
  report("kernel_nbody", [&] {
    q.submit([&](sycl::handler &h) {
      sycl::local_accessor<sycl::float4> tile(128, h);
      h.parallel_for(nd_range<1>(n, 128), [=](nd_item<1> it) {
        sycl::float4 me = bodies[it.get_global_id(0)], sum(0);
        for (size_t first = 0; first < n; first += 128) {
          sycl::group_barrier(it.get_group());
          tile[it.get_local_id(0)] = bodies[first + it.get_local_id(0)];
          sycl::group_barrier(it.get_group());
          for (int j = 0; j < 128; j++) add_pull(sum, me, tile[j]);
        }
        out[it.get_global_id(0)] = sum;
      });
    });
  });
  sycl::float4 sum(0);
  for (size_t j = 0; j < n; j++) add_pull(sum, bodies[n - 1], bodies[j]);
  near(out[n - 1][1], sum[1], 0.5, "nbody");
}

static void black_scholes() {
  constexpr size_t n = 1 << 24;
  Array<float> S(n, 5, 30), K(n, 1, 100), T(n, 0.25, 10), calls(n), puts(n);
  auto price = [S = S.at, K = K.at, T = T.at](size_t i, float &call, float &put) {
    float s = S[i], k = K[i], t = T[i], spread = 0.3f * sycl::sqrt(t);
    float d1 = (sycl::log(s / k) + 0.065f * t) / spread, strike = k * sycl::exp(-0.02f * t);
    auto cdf = [](float d) { return 0.5f + 0.5f * sycl::erf(d * 0.70710678f); };
    float c = s * cdf(d1) - strike * cdf(d1 - spread);
    call = c, put = c - s + strike;
  };
  report("kernel_black_scholes", [&] {
    q.parallel_for(sycl::range<1>(n), [=, call = calls.at, put = puts.at](sycl::id<1> i) { price(i, call[i], put[i]); });
  });
  float call, put;
  price(n - 1, call, put);
  near(calls.at[n - 1], call, 1e-3, "call"), near(puts.at[n - 1], put, 1e-3, "put");
}

// Combines term(i) over a row, which the group's items share.
template <class Term, class Combine>
static float over_row(nd_item<1> it, size_t width, float all, Term term, Combine combine) {
  for (size_t i = it.get_local_id(0); i < width; i += it.get_local_range(0)) all = combine(all, term(i));
  return sycl::reduce_over_group(it.get_group(), all, combine);
}

static void rows(size_t width) {
  Array<float> from(ROWS * width, -4, 4), weights(width, 0.5, 1.5), to(ROWS * width);
  const float *last = from.at + (ROWS - 1) * width, *found = to.at + (ROWS - 1) * width;
  double sum = 0, squares = 0;
  for (size_t i = 0; i < width; i++) sum += std::exp(last[i]), squares += last[i] * last[i];
  report("kernel_softmax", [&] {
    q.parallel_for(nd_range<1>(ROWS * 256, 256), [=, from = from.at, to = to.at](nd_item<1> it) {
      float *x = from + it.get_group(0) * width, *out = to + it.get_group(0) * width;
      float max = over_row(it, width, -1e30f, [=](size_t i) { return x[i]; }, sycl::maximum<float>());
      auto power = [=](size_t i) { return sycl::exp(x[i] - max); };
      float scale = 1 / over_row(it, width, 0, power, sycl::plus<float>());
      for (size_t i = it.get_local_id(0); i < width; i += 256) out[i] = power(i) * scale;
    });
  });
  near(found[9], std::exp(last[9]) / sum, 1e-6, "softmax");
  report("kernel_rmsnorm", [&] {
    q.parallel_for(nd_range<1>(ROWS * 256, 256), [=, from = from.at, w = weights.at, to = to.at](nd_item<1> it) {
      float *x = from + it.get_group(0) * width, *out = to + it.get_group(0) * width;
      float squares = over_row(it, width, 0, [=](size_t i) { return x[i] * x[i]; }, sycl::plus<float>());
      float scale = sycl::rsqrt(squares / width + 1e-6f);
      for (size_t i = it.get_local_id(0); i < width; i += 256) out[i] = x[i] * scale * w[i];
    });
  });
  near(found[9], last[9] * weights.at[9] / std::sqrt(squares / width), 1e-3, "rmsnorm");
}

static void matvec(size_t width) {
  Array<bf16> matrix(ROWS * width, -1, 1), vector(width, -1, 1), result(ROWS);
  auto term = [=, a = matrix.at, x = vector.at](size_t row, size_t i) { return float(a[row * width + i]) * float(x[i]); };
  report("kernel_matvec", [&] {
    q.parallel_for(nd_range<1>(ROWS * 64, 64), [=, y = result.at](nd_item<1> it) {
      size_t row = it.get_group(0);
      float dot = over_row(it, width, 0, [=](size_t i) { return term(row, i); }, sycl::plus<float>());
      if (it.get_local_id(0) == 0) y[row] = dot;
    });
  });
  double dot = 0;
  for (size_t i = 0; i < width; i++) dot += term(ROWS - 1, i);
  near(float(result.at[ROWS - 1]), dot, 0.3, "matvec");
}

static void transpose() {
  constexpr size_t n = 8192;
  Array<float> from(n * n, -1, 1), to(n * n);
  report("kernel_transpose", [&] {
    q.submit([&](sycl::handler &h) {
      sycl::local_accessor<float, 2> tile({64, 65}, h);
      h.parallel_for(nd_range<2>({n / 16, n}, {4, 64}), [=, from = from.at, to = to.at](nd_item<2> it) {
        size_t top = it.get_group(0) * 64, left = it.get_group(1) * 64, y = it.get_local_id(0), x = it.get_local_id(1);
        for (int k = 0; k < 64; k += 4) tile[y + k][x] = from[(top + y + k) * n + left + x];
        sycl::group_barrier(it.get_group());
        for (int k = 0; k < 64; k += 4) to[(left + y + k) * n + top + x] = tile[x][y + k];
      });
    });
  });
  near(to.at[77 * n + 8000], from.at[8000 * n + 77], 0, "transpose");
}

static void histogram() {
  constexpr size_t n = 1 << 26, groups = 4096;
  Array<uint8_t> bytes(n, 0, 255.99);
  Array<uint32_t> counts(256);
  report("kernel_histogram", [&] {
    q.fill(counts.at, 0u, 256);
    q.submit([&](sycl::handler &h) {
      sycl::local_accessor<uint32_t> local(256, h);
      h.parallel_for(nd_range<1>(groups * 256, 256), [=, x = bytes.at, bins = counts.at](nd_item<1> it) {
        using sycl::atomic_ref, sycl::memory_order, sycl::memory_scope;
        size_t me = it.get_local_id(0);
        local[me] = 0;
        sycl::group_barrier(it.get_group());
        for (size_t i = it.get_global_id(0); i < n / 16; i += groups * 256)
          for (int k = 0; k < 16; k++)
            atomic_ref<uint32_t, memory_order::relaxed, memory_scope::work_group>(local[x[16 * i + k]])++;
        sycl::group_barrier(it.get_group());
        atomic_ref<uint32_t, memory_order::relaxed, memory_scope::device>(bins[me]) += local[me];
      });
    });
  });
  check(counts.at[77] == std::count(bytes.at, bytes.at + n, 77), "histogram");
}

// Tiles of 64 by 64 in local memory, of which each item sums 4 by 4 elements.
static void gemm() {
  constexpr size_t n = 2048;
  Array<float> left(n * n, -1, 1), right(n * n, -1, 1), product(n * n);
  report("kernel_gemm_f32", [&] {
    q.submit([&](sycl::handler &h) {
      sycl::local_accessor<float, 2> as({64, 64}, h), bs({64, 64}, h);
      h.parallel_for(nd_range<2>({n / 4, n / 4}, {16, 16}), [=, a = left.at, b = right.at, c = product.at](nd_item<2> it) {
        size_t top = it.get_group(0) * 64, first = it.get_group(1) * 64, y = it.get_local_id(0), x = it.get_local_id(1);
        float sum[4][4] = {};
        for (size_t from = 0; from < n; from += 64) {
          sycl::group_barrier(it.get_group());
          for (int i = 0; i < 64; i += 16)
            for (int j = 0; j < 64; j += 16)
              as[y + i][x + j] = a[(top + y + i) * n + from + x + j], bs[y + i][x + j] = b[(from + y + i) * n + first + x + j];
          sycl::group_barrier(it.get_group());
          for (int k = 0; k < 64; k++)
            for (int i = 0; i < 4; i++)
              for (int j = 0; j < 4; j++) sum[i][j] += as[y + 16 * i][k] * bs[k][x + 16 * j];
        }
        for (int i = 0; i < 4; i++)
          for (int j = 0; j < 4; j++) c[(top + y + 16 * i) * n + first + x + 16 * j] = sum[i][j];
      });
    });
  });
  double expected = 0;
  for (size_t k = 0; k < n; k++) expected += double(left.at[77 * n + k]) * right.at[k * n + 1000];
  near(product.at[77 * n + 1000], expected, 1e-2, "gemm");
}

int main() {
  stencil();
  nbody();
  black_scholes();
  rows(4096);
  matvec(2048);
  transpose();
  histogram();
  gemm();
}
