// What a kernel that takes a primitive uses besides the prelude. Without NATIVE the device is an x86-64 CPU.
// The runtime defines SYSTEM_CALLS if a kernel can call Linux, and HOST_IS_READING as 1 if the report of a
// kernel that prints is in shared virtual memory. TICK is the address of the report's `tick`.
#ifndef HOST_IS_READING
#define HOST_IS_READING 0
#endif
#ifdef NATIVE
#define MAY_BLOCK_HOST 1
#else
#define MAY_BLOCK_HOST 0
#endif
// Items of one vector would spin in step, so one that holds a lock could never release it.
#ifdef cl_intel_vec_len_hint
#define SCALAR __attribute__((intel_vec_len_hint(1)))
#else
#define SCALAR
#endif

// The time in nanoseconds.
static INLINE ulong now(global uchar *R) {
#ifdef NATIVE
  ulong time;
  __asm__ volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
#else
  return mul_hi((ulong)__builtin_readcyclecounter(), RE(m64, TICK)) << 4;
#endif
}

// Sleeps for about that many nanoseconds, on a device that can.
static INLINE void rest(uint time) {
#ifdef NATIVE
  __asm__ volatile("nanosleep.u32 %0;" ::"r"(time));
#elif defined SYSTEM_CALLS
  long call = 35, span[2] = {0, time}; // `nanosleep`
  __asm__ volatile("syscall" : "+a"(call) : "D"(span), "S"(0l) : "rcx", "r11", "memory");
#endif
}
