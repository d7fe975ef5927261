// The solver of examples/solve in hand-written CUDA: the same five kernels an iteration, as
// launches and as a graph, with a look at the state after every 25 iterations.
// Build: nvcc -O3 -std=c++17 -arch=native solve.cu -o peer-solve
// Prints the time of an iteration. bcsstk13.mtx is looked for in $CROSSLANE_MATRICES.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <string>
#include <vector>

#define CHECK(call)                                                        \
  do {                                                                     \
    if (int code = (int)(call)) {                                          \
      fprintf(stderr, "line %d: %s failed: %d\n", __LINE__, #call, code);  \
      exit(1);                                                             \
    }                                                                      \
  } while (0)

constexpr int GROUP = 256, BATCH = 25;

struct Matrix {
  std::vector<unsigned> starts{0}, columns;
  std::vector<double> values, inverse_diagonal;
  void add_row(const std::map<unsigned, double>& row) {
    for (auto [column, value] : row) columns.push_back(column), values.push_back(value);
    inverse_diagonal.push_back(1 / row.at(starts.size() - 1));
    starts.push_back(columns.size());
  }
};

struct State { double rz, rr, target, alpha, beta; unsigned iterations, is_over; };

template <int N>
__device__ void sum_over_group(double (&terms)[N]) {
  __shared__ double totals[N][GROUP / 32];
  for (int i = 0; i < N; i++) {
    for (int step = 16; step; step /= 2) terms[i] += __shfl_down_sync(~0u, terms[i], step);
    if (threadIdx.x % 32 == 0) totals[i][threadIdx.x / 32] = terms[i];
  }
  __syncthreads();
  if (threadIdx.x == 0)
    for (int i = 0; i < N; i++)
      for (int warp = 1; warp < GROUP / 32; warp++) terms[i] += totals[i][warp];
}

template <int LANES>
__global__ void multiply(int n, const unsigned* __restrict__ starts, const unsigned* __restrict__ columns,
                         const double* __restrict__ values, const double* __restrict__ p, double* q, double* pq) {
  int row = (blockIdx.x * GROUP + threadIdx.x) / LANES, lane = threadIdx.x % LANES;
  double sum = 0, term[1] = {0};
  if (row < n)
    for (unsigned entry = starts[row] + lane, end = starts[row + 1]; entry < end; entry += LANES)
      sum += values[entry] * p[columns[entry]];
  for (int step = LANES / 2; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
  if (row < n && lane == 0) q[row] = sum, term[0] = p[row] * sum;
  sum_over_group(term);
  if (threadIdx.x == 0) pq[blockIdx.x] = term[0];
}

__global__ void step_length(int count, const double* pq, State* state) {
  double total[1] = {0};
  for (int i = threadIdx.x; i < count; i += GROUP) total[0] += pq[i];
  sum_over_group(total);
  if (threadIdx.x == 0) state->alpha = state->is_over ? 0 : state->rz / total[0];
}

__global__ void step(int n, const State* __restrict__ state, const double* __restrict__ inverse, const double* __restrict__ p,
                     const double* __restrict__ q, double* __restrict__ x, double* __restrict__ r, double2* parts) {
  int row = blockIdx.x * GROUP + threadIdx.x;
  double terms[2] = {0, 0};
  if (row < n) {
    double next = r[row] - state->alpha * q[row];
    x[row] += state->alpha * p[row];
    r[row] = next, terms[0] = next * next * inverse[row], terms[1] = next * next;
  }
  sum_over_group(terms);
  if (threadIdx.x == 0) parts[blockIdx.x] = {terms[0], terms[1]};
}

__global__ void assess(int count, const double2* parts, State* state) {
  double totals[2] = {0, 0};
  for (int i = threadIdx.x; i < count; i += GROUP) totals[0] += parts[i].x, totals[1] += parts[i].y;
  sum_over_group(totals);
  if (threadIdx.x != 0) return;
  State s = *state;
  s.beta = 0;
  if (!s.is_over) s = {totals[0], totals[1], s.target, s.alpha, totals[0] / s.rz, s.iterations + 1, totals[1] <= s.target};
  *state = s;
}

__global__ void turn(int n, const State* __restrict__ state, const double* __restrict__ inverse, const double* __restrict__ r, double* p) {
  int row = blockIdx.x * GROUP + threadIdx.x;
  if (row < n) p[row] = inverse[row] * r[row] + state->beta * p[row];
}

template <class T>
static T* upload(const std::vector<T>& values, T* to = nullptr) {
  if (!to) CHECK(cudaMalloc(&to, values.size() * sizeof(T)));
  CHECK(cudaMemcpy(to, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  return to;
}

static void time_solver(const char* problem, const Matrix& a) {
  const int n = a.starts.size() - 1, lanes = a.values.size() >= 16u * n ? 16 : 1;
  const int tiles = (n + GROUP - 1) / GROUP, row_tiles = (n * lanes + GROUP - 1) / GROUP;
  const std::vector<double> zeros(n), ones(n, 1);
  State first{0, double(n), 1e-16 * n}, *seen;
  for (double value : a.inverse_diagonal) first.rz += value;
  auto *starts = upload(a.starts), *columns = upload(a.columns);
  auto *values = upload(a.values), *inverse = upload(a.inverse_diagonal);
  auto *p = upload(zeros), *q = upload(zeros), *x = upload(zeros), *r = upload(zeros), *pq = upload(zeros);
  auto* parts = upload(std::vector<double2>(tiles));
  auto* state = upload(std::vector{first});
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CHECK(cudaMallocHost(&seen, sizeof *seen));
  auto launch_batch = [&] {
    for (int i = 0; i < BATCH; i++) {
      (lanes == 1 ? multiply<1> : multiply<16>)<<<row_tiles, GROUP, 0, stream>>>(n, starts, columns, values, p, q, pq);
      step_length<<<1, GROUP, 0, stream>>>(row_tiles, pq, state);
      step<<<tiles, GROUP, 0, stream>>>(n, state, inverse, p, q, x, r, parts);
      assess<<<1, GROUP, 0, stream>>>(tiles, parts, state);
      turn<<<tiles, GROUP, 0, stream>>>(n, state, inverse, r, p);
    }
  };
  cudaGraph_t graph;
  cudaGraphExec_t exec;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  launch_batch();
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&exec, graph));

  for (bool is_graph : {false, true}) {
    std::vector<double> times;
    for (int run = 0; run < 6; run++) {
      upload(a.inverse_diagonal, p), upload(zeros, x), upload(ones, r), upload(std::vector{first}, state);
      CHECK(cudaDeviceSynchronize());
      auto start = std::chrono::steady_clock::now();
      do {
        if (is_graph) CHECK(cudaGraphLaunch(exec, stream));
        else launch_batch();
        CHECK(cudaMemcpyAsync(seen, state, sizeof *seen, cudaMemcpyDeviceToHost, stream));
        CHECK(cudaStreamSynchronize(stream));
        CHECK(seen->iterations > 20000);
      } while (!seen->is_over);
      std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - start;
      if (run) times.push_back(took.count() / seen->iterations);
    }
    std::vector<double> solution(n);
    CHECK(cudaMemcpy(solution.data(), x, n * sizeof(double), cudaMemcpyDeviceToHost));
    double squares = 0;
    for (int row = 0; row < n; row++) {
      double miss = 1;
      for (unsigned entry = a.starts[row]; entry < a.starts[row + 1]; entry++) miss -= a.values[entry] * solution[a.columns[entry]];
      squares += miss * miss;
    }
    CHECK(!(std::sqrt(squares / n) < 1e-6));
    std::sort(times.begin(), times.end());
    printf("cuda\tsolve_%s_%s\t%.1f\tns\n", problem, is_graph ? "graph" : "launches", times[2]);
  }
}

static Matrix poisson(unsigned side) {
  Matrix a;
  for (unsigned row = 0; row < side * side; row++) {
    std::map<unsigned, double> entries{{row, 4}};
    if (row >= side) entries[row - side] = -1;
    if (row % side) entries[row - 1] = -1;
    if ((row + 1) % side) entries[row + 1] = -1;
    if (row + side < side * side) entries[row + side] = -1;
    a.add_row(entries);
  }
  return a;
}

static Matrix read_symmetric(std::ifstream& file) {
  for (std::string line; file.peek() == '%';) std::getline(file, line);
  unsigned n, count, row, column;
  file >> n >> n >> count;
  std::vector<std::map<unsigned, double>> rows(n);
  for (double value; count-- && file >> row >> column >> value;) rows[row - 1][column - 1] = rows[column - 1][row - 1] = value;
  Matrix a;
  for (auto& entries : rows) a.add_row(entries);
  return a;
}

int main() {
  const char* folder = getenv("CROSSLANE_MATRICES");
  if (std::ifstream file{std::string(folder ? folder : ".") + "/bcsstk13.mtx"}) time_solver("bcsstk13", read_symmetric(file));
  time_solver("1e4", poisson(100));
  time_solver("1e6", poisson(1000));
}
