// The CUDA twins of bench/src/kernels, which kernels.py compiles and runs.
extern "C" __global__ void stencil(const float* __restrict__ u, float* __restrict__ out, int n) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y, z = blockIdx.z;
    int i = (z * n + y) * n + x;
    if (x == 0 || y == 0 || z == 0 || x == n - 1 || y == n - 1 || z == n - 1) out[i] = u[i];
    else out[i] = 0.4f * u[i] + 0.1f * (u[i - 1] + u[i + 1] + u[i - n] + u[i + n] + u[i - n * n] + u[i + n * n]);
}

extern "C" __global__ void nbody(const float4* __restrict__ bodies, float4* out, int n) {
    __shared__ float4 tile[128];
    int i = blockIdx.x * 128 + threadIdx.x;
    float4 me = bodies[i], sum = {0, 0, 0, 0};
    for (int first = 0; first < n; first += 128) {
        __syncthreads();
        tile[threadIdx.x] = bodies[first + threadIdx.x];
        __syncthreads();
        #pragma unroll 8
        for (int j = 0; j < 128; j++) {
            float4 o = tile[j];
            float x = o.x - me.x, y = o.y - me.y, z = o.z - me.z;
            float r = rsqrtf(0.01f + x * x + y * y + z * z), pull = o.w * r * r * r;
            sum.x += x * pull; sum.y += y * pull; sum.z += z * pull;
        }
    }
    out[i] = sum;
}

extern "C" __global__ void black_scholes(const float* S, const float* K, const float* T, float* call, float* put) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float s = S[i], k = K[i], t = T[i], spread = 0.3f * sqrtf(t);
    float d1 = (logf(s / k) + 0.065f * t) / spread, strike = k * expf(-0.02f * t);
    float c = s * (0.5f + 0.5f * erff(d1 * 0.70710678f)) - strike * (0.5f + 0.5f * erff((d1 - spread) * 0.70710678f));
    call[i] = c;
    put[i] = c - s + strike;
}

extern "C" __global__ void transpose(const float* __restrict__ from, float* __restrict__ to, int n) {
    __shared__ float tile[64][65];
    int top = blockIdx.y * 64, left = blockIdx.x * 64, x = threadIdx.x, y = threadIdx.y;
    for (int k = 0; k < 64; k += 4) tile[y + k][x] = from[(top + y + k) * n + left + x];
    __syncthreads();
    for (int k = 0; k < 64; k += 4) to[(left + y + k) * n + top + x] = tile[x][y + k];
}

extern "C" __global__ void histogram(const uint4* x, unsigned* bins, int n) {
    __shared__ unsigned local[256];
    local[threadIdx.x] = 0;
    __syncthreads();
    for (int i = blockIdx.x * 256 + threadIdx.x; i < n; i += gridDim.x * 256) {
        uint4 v = x[i];
        unsigned words[4] = {v.x, v.y, v.z, v.w};
        for (int k = 0; k < 16; k++) atomicAdd(&local[words[k / 4] >> k % 4 * 8 & 255], 1);
    }
    __syncthreads();
    atomicAdd(&bins[threadIdx.x], local[threadIdx.x]);
}
