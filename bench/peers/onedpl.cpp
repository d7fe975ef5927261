// The scan, the selection and the histogram of library.cu on a CPU, with oneDPL on oneTBB.
#include <oneapi/dpl/algorithm>
#include <oneapi/dpl/execution>
#include <oneapi/dpl/numeric>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

static uint32_t mix(uint32_t x) {
  x = (x ^ x >> 16) * 0x7feb352d, x = (x ^ x >> 15) * 0x846ca68b;
  return x ^ x >> 16;
}

static bool is_wanted(const std::string& ending) {
  const char* all = getenv("PEER_WORKLOADS");
  return !all || (all + std::string(" ")).find(ending + " ") != std::string::npos;
}

// Prints the median of seven calls, after one to warm up.
template <class Call, class Check> static void report(std::string name, int bits, Call call, Check is_right) {
  name += "_" + std::to_string(bits);
  if (!is_wanted(name)) return;
  std::vector<double> times;
  for (int round = 0; round < 8; round++) {
    auto begin = std::chrono::steady_clock::now();
    call();
    if (round) times.push_back(std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - begin).count());
  }
  if (!is_right()) fprintf(stderr, "%s is wrong\n", name.c_str()), exit(1);
  std::sort(times.begin(), times.end());
  printf("onedpl\t%s\t%.0f\tns\n", name.c_str(), times[3]);
}

int main() {
  auto policy = dpl::execution::par_unseq;
  auto odd = [](uint32_t x) { return x & 1; };
  for (int bits : {16, 20, 24, 28}) {
    if (!is_wanted("_" + std::to_string(bits))) continue;
    std::vector<uint32_t> x(1 << bits), y(x.size()), want(x.size());
    for (size_t i = 0; i < x.size(); i++) x[i] = mix(i);
    report("scan", bits, [&] { dpl::inclusive_scan(policy, x.begin(), x.end(), y.begin()); },
           [&] { return std::partial_sum(x.begin(), x.end(), want.begin()), y == want; });
    auto end = y.begin();
    report("select", bits, [&] { end = dpl::copy_if(policy, x.begin(), x.end(), y.begin(), odd); },
           [&] { return std::equal(y.begin(), end, want.begin(), std::copy_if(x.begin(), x.end(), want.begin(), odd)); });
    auto* bytes = reinterpret_cast<const uint8_t*>(x.data());
    std::vector<uint64_t> bins(256), counts(256);
    for (size_t i = 0; i < 4 * x.size(); i++) counts[bytes[i]]++;
    report("histogram", bits, [&] { dpl::histogram(policy, bytes, bytes + 4 * x.size(), 256, 0, 256, bins.begin()); },
           [&] { return bins == counts; });
  }
}
