// Runs kernels.cl, which is its argument, on the OpenCL device whose name is $PEER_DEVICE.
// It declares the few functions that it uses, so it builds where only a driver is installed.
#include "bench.h"
#include <math.h>
#include <string.h>

typedef void *handle;
int clGetPlatformIDs(unsigned, handle *, unsigned *);
int clGetDeviceIDs(handle, uint64_t, unsigned, handle *, unsigned *);
int clGetDeviceInfo(handle, unsigned, size_t, void *, size_t *);
handle clCreateContext(void *, unsigned, handle *, void *, void *, int *);
handle clCreateCommandQueue(handle, handle, uint64_t, int *);
handle clCreateProgramWithSource(handle, unsigned, char **, size_t *, int *);
int clBuildProgram(handle, unsigned, handle *, const char *, void *, void *);
handle clCreateKernel(handle, const char *, int *);
handle clCreateBuffer(handle, uint64_t, size_t, void *, int *);
int clReleaseMemObject(handle);
int clSetKernelArg(handle, unsigned, size_t, const void *);
int clEnqueueNDRangeKernel(handle, handle, unsigned, size_t *, const size_t *, const size_t *, unsigned, void *, void *);
int clEnqueueReadBuffer(handle, handle, unsigned, size_t, size_t, void *, unsigned, void *, void *);
int clEnqueueFillBuffer(handle, handle, const void *, size_t, size_t, size_t, unsigned, void *, void *);
int clFinish(handle);

#define OK(call) check((call) == 0, #call)
enum { DEVICE_NAME = 0x102b, COPY_FROM_HOST = 32 };

static handle device, context, queue, program, kernels[4], buffers[5];
static size_t items[3], group[3], kernel_count, buffer_count;
static int waits;

static uint32_t mix(uint32_t x) {
  x = (x ^ x >> 16) * 0x7feb352d, x = (x ^ x >> 15) * 0x846ca68b;
  return x ^ x >> 16;
}

// The bounds also choose the sequence.
static float noise(size_t i, float low, float high) { return low + (high - low) * (mix(i ^ mix(high)) >> 8) / 16777216.0f; }

// Adds a buffer of noise, or of random words if `high` is below `low`.
static handle buffer(size_t len, float low, float high) {
  union { float real; uint32_t word; } *data = malloc(4 * len);
  for (size_t i = 0; i < len; i++) high < low ? (data[i].word = mix(i)) : (data[i].real = noise(i, low, high));
  buffers[buffer_count] = clCreateBuffer(context, COPY_FROM_HOST, 4 * len, data, NULL);
  free(data);
  return buffers[buffer_count++];
}

static void add(const char *name, handle *arguments) {
  handle kernel = kernels[kernel_count++] = clCreateKernel(program, name, NULL);
  for (int i = 0; arguments[i]; i++) OK(clSetKernelArg(kernel, i, sizeof(handle), &arguments[i]));
}

// Starts a workload, if it is wanted. A group size of 0 leaves the choice to the driver.
static int start(const char *name, size_t width, size_t depth, size_t size) {
  char list[4096], word[64];
  snprintf(list, sizeof list, " %s ", getenv("PEER_WORKLOADS") ? getenv("PEER_WORKLOADS") : name);
  snprintf(word, sizeof word, " %s ", name);
  while (buffer_count) OK(clReleaseMemObject(buffers[--buffer_count]));
  items[0] = width, items[1] = items[2] = depth, group[0] = size, group[1] = group[2] = 1, kernel_count = waits = 0;
  return strstr(list, word) != NULL;
}

static double launches(int count) {
  double begin = now_ns();
  for (int i = 0; i < count; i++) {
    OK(clEnqueueNDRangeKernel(queue, kernels[i % kernel_count], items[1] > 1 ? 3 : 1, NULL, items, *group ? group : NULL, 0, NULL, NULL));
    if (waits) OK(clFinish(queue));
  }
  OK(clFinish(queue));
  return now_ns() - begin;
}

// As in the other twins of this workload, each count starts by clearing the bins.
static double count_afresh(int count) {
  double begin = now_ns();
  OK(clEnqueueFillBuffer(queue, buffers[0], &(uint32_t){0}, 4, 0, 4 * 256, 0, NULL, NULL));
  launches(count);
  return now_ns() - begin;
}

static void expect(size_t index, double value, const char *what) {
  float found;
  OK(clEnqueueReadBuffer(queue, buffers[0], 1, 4 * index, 4, &found, 0, NULL, NULL));
  check(fabs(found - value) <= 1e-3 * (1 + fabs(value)), what);
}

static uint32_t word(size_t index) {
  uint32_t found;
  OK(clEnqueueReadBuffer(queue, buffers[0], 1, 4 * index, 4, &found, 0, NULL, NULL));
  return found;
}

static void open_device(char *source) {
  handle platforms[16], devices[16];
  unsigned platform_count = 0, count;
  OK(clGetPlatformIDs(16, platforms, &platform_count));
  for (unsigned p = 0; p < platform_count; p++)
    for (clGetDeviceIDs(platforms[p], 0xffffffff, 16, devices, (count = 0, &count)); count--;) {
      char name[256];
      OK(clGetDeviceInfo(devices[count], DEVICE_NAME, sizeof name, name, NULL));
      if (!device && strstr(name, getenv("PEER_DEVICE") ? getenv("PEER_DEVICE") : "")) device = devices[count];
    }
  check(device != NULL, "there is a device of that name");
  context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  queue = clCreateCommandQueue(context, device, 0, NULL);
  program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
  OK(clBuildProgram(program, 1, &device, "", NULL, NULL));
}

int main(int argc, char **argv) {
  check(argc == 2, "the argument is the source");
  open_device(argv[1]);
  // The sizes are those of Crosslane's benchmarks on OpenCL, which are a CPU's.
  for (int is_trip = 0; is_trip < 2; is_trip++) {
    const char *name = is_trip ? "round_trip" : "submit_chain";
    int count = is_trip ? 5000 : 100000;
    if (!start(name, 1, 1, 1)) continue;
    add("increment", (handle[]){buffer(1, 0, 0), NULL});
    waits = is_trip;
    latency("opencl", name, launches, count);
    check(word(0) == (REPEATS + 1) * count, name);
  }
  if (start("triad", TRIAD_LEN, 1, 0)) {
    handle a = buffer(TRIAD_LEN, 0, 0);
    add("triad", (handle[]){a, buffer(TRIAD_LEN, 0, 1), buffer(TRIAD_LEN, 0, 1), NULL});
    bandwidth("opencl", "triad", launches, 1, 12.0 * TRIAD_LEN);
    expect(12345, 4 * noise(12345, 0, 1), "triad");
  }
  if (start("group_reduce", REDUCE_LEN, 1, GROUP)) {
    handle sums = buffer(REDUCE_LEN / GROUP, 0, 0);
    add("reduce", (handle[]){sums, buffer(REDUCE_LEN, 1, 1), NULL});
    bandwidth("opencl", "group_reduce", launches, 1, 4.0 * REDUCE_LEN);
    expect(12345, GROUP, "group_reduce");
  }
  if (start("kernel_stencil", 512, 512, 256)) {
    handle out = buffer(1 << 27, 0, 0);
    add("stencil", (handle[]){out, buffer(1 << 27, 2, 2), NULL});
    latency("opencl", "kernel_stencil", launches, 1);
    expect(0x1234567, 2, "stencil");
  }
  if (start("kernel_nbody", 8192, 1, 64)) {
    handle out = buffer(4 * 8192, 0, 0);
    add("nbody", (handle[]){out, buffer(4 * 8192, 0, 1), NULL});
    latency("opencl", "kernel_nbody", launches, 1);
    double sum = 0;
    for (int j = 0; j < 8192; j++) {
      double square = 0.01;
      for (int axis = 0; axis < 3; axis++) square += pow(noise(4 * j + axis, 0, 1) - noise(axis, 0, 1), 2);
      sum += (noise(4 * j, 0, 1) - noise(0, 0, 1)) * noise(4 * j + 3, 0, 1) / pow(square, 1.5);
    }
    expect(0, sum, "nbody");
  }
  if (start("kernel_black_scholes", 1 << 24, 1, 0)) {
    handle call = buffer(1 << 24, 0, 0);
    add("black_scholes", (handle[]){call, buffer(1 << 24, 5, 30), buffer(1 << 24, 1, 100), buffer(1 << 24, 0.25, 10), buffer(1 << 24, 0, 0), NULL});
    latency("opencl", "kernel_black_scholes", launches, 1);
    double s = noise(7, 5, 30), k = noise(7, 1, 100), t = noise(7, 0.25, 10), d1 = (log(s / k) + 0.065 * t) / (0.3 * sqrt(t));
    expect(7, s * erfc(-d1 / sqrt(2)) / 2 - k * exp(-0.02 * t) * erfc((0.3 * sqrt(t) - d1) / sqrt(2)) / 2, "black_scholes");
  }
  if (start("kernel_histogram", 4096 * 256, 1, 256)) {
    handle bins = buffer(256, 0, 0);
    add("histogram", (handle[]){bins, buffer(1 << 24, 1, 0), NULL});
    latency("opencl", "kernel_histogram", count_afresh, 1);
    uint32_t sevens = 0;
    for (uint32_t i = 0; i < 1 << 26; i++) sevens += (mix(i / 4) >> i % 4 * 8 & 255) == 7;
    check(word(7) == sevens, "histogram");
  }
  if (start("element_chain_4096", 4096, 1, 256)) {
    handle x = buffer(4096, 0, 1), v = buffer(4096, 0, 0), a = buffer(4096, 0, 0), e = buffer(4096, 0, 0);
    add("accelerate", (handle[]){a, x, v, NULL});
    add("advance", (handle[]){v, a, NULL});
    add("advance", (handle[]){x, v, NULL});
    add("tally", (handle[]){e, x, v, NULL});
    latency("opencl", "element_chain_4096", launches, 4000);
    double place = noise(5, 0, 1), speed = 0;
    for (int step = 0; step < (REPEATS + 1) * 1000; step++) speed += 0.01 * (-place - 0.1 * speed), place += 0.01 * speed;
    expect(5, place, "element_chain");
  }
}
