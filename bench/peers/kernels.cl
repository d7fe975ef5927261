// The hand-written OpenCL C twins of Crosslane's benchmarks, which opencl_kernels.c runs.
kernel void increment(global uint *x) { ++*x; }

kernel void triad(global float *restrict a, global const float *restrict b, global const float *restrict c) {
  size_t i = get_global_id(0);
  a[i] = b[i] + 3.0f * c[i];
}

kernel void reduce(global float *sums, global const float *in) {
  local float tile[256];
  size_t i = get_local_id(0);
  tile[i] = in[get_global_id(0)];
  for (size_t step = 128; step > 0; step /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (i < step) tile[i] += tile[i + step];
  }
  if (i == 0) sums[get_group_id(0)] = tile[0];
}

kernel void stencil(global float *restrict out, global const float *restrict u) {
  size_t x = get_global_id(0), y = get_global_id(1), z = get_global_id(2), n = get_global_size(0);
  size_t i = (z * n + y) * n + x;
  if (x == 0 || y == 0 || z == 0 || x == n - 1 || y == n - 1 || z == n - 1) out[i] = u[i];
  else out[i] = 0.4f * u[i] + 0.1f * (u[i - 1] + u[i + 1] + u[i - n] + u[i + n] + u[i - n * n] + u[i + n * n]);
}

kernel void nbody(global float4 *out, global const float4 *bodies) {
  local float4 tile[64];
  float4 me = bodies[get_global_id(0)];
  float sx = 0, sy = 0, sz = 0;
  for (size_t first = 0; first < get_global_size(0); first += 64) {
    barrier(CLK_LOCAL_MEM_FENCE);
    tile[get_local_id(0)] = bodies[first + get_local_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int j = 0; j < 64; j++) {
      float x = tile[j].x - me.x, y = tile[j].y - me.y, z = tile[j].z - me.z;
      float r = rsqrt(0.01f + x * x + y * y + z * z), pull = tile[j].w * r * r * r;
      sx += x * pull, sy += y * pull, sz += z * pull;
    }
  }
  out[get_global_id(0)] = (float4)(sx, sy, sz, 0);
}

kernel void black_scholes(global float *restrict call, global const float *restrict S, global const float *restrict K,
                          global const float *restrict T, global float *restrict put) {
  size_t i = get_global_id(0);
  float s = S[i], k = K[i], t = T[i], spread = 0.3f * sqrt(t);
  float d1 = (log(s / k) + 0.065f * t) / spread, strike = k * exp(-0.02f * t);
  float c = s * (0.5f + 0.5f * erf(d1 * M_SQRT1_2_F)) - strike * (0.5f + 0.5f * erf((d1 - spread) * M_SQRT1_2_F));
  call[i] = c;
  put[i] = c - s + strike;
}

kernel void histogram(global uint *bins, global const uint4 *x) {
  local uint counts[256];
  counts[get_local_id(0)] = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (size_t i = get_global_id(0); i < 1 << 22; i += get_global_size(0)) {
    uint words[4] = {x[i].x, x[i].y, x[i].z, x[i].w};
    for (int k = 0; k < 16; k++) atomic_inc(&counts[words[k / 4] >> k % 4 * 8 & 255]);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  atomic_add(&bins[get_local_id(0)], counts[get_local_id(0)]);
}

#define I get_global_id(0)
kernel void accelerate(global float *a, global const float *x, global const float *v) { a[I] = -x[I] - 0.1f * v[I]; }
kernel void advance(global float *value, global const float *rate) { value[I] += 0.01f * rate[I]; }
kernel void tally(global float *e, global const float *x, global const float *v) { e[I] += x[I] * v[I]; }
