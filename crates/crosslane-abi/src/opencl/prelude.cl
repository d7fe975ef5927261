// What the OpenCL C of every Rust kernel uses. The runtime defines EXACT_DIVISION if `/` and `sqrt` round
// correctly, WIDE_ATOMICS if the device has 64-bit atomics, SCOPED_FENCES if it has those of OpenCL 2.0, and
// NATIVE if it takes NVIDIA's inline PTX.
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#define INLINE inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))
// Qualifies a copy that the driver must not see through, such as the one with which a variable of a loop takes the
// value that another had in the last turn.
#ifndef CARRIED
#define CARRIED
#endif

// A short kernel is one chain of dependent operations, whose latency Intel's runtime for CPUs hides only in wide vectors.
#if defined cl_intel_vec_len_hint && !defined GPU
#define WIDE __attribute__((intel_vec_len_hint(16)))
#else
#define WIDE
#endif

// Divides a long block for AMD's scheduler, which spills when it reorders hundreds of instructions.
#ifdef __AMDGCN__
#if __has_builtin(__builtin_amdgcn_sched_barrier)
#define CUT __builtin_amdgcn_sched_barrier(0);
#endif
#endif
#ifndef CUT
#define CUT
#endif

// Memory. An address is a global one, or one of these tags plus an offset in local memory (S), the item's
// stack (K), the kernel's constants (C) or the stream's report (R).
#define LOCAL 0x7e00000100000000ul
#define PRIVATE 0x7e00000200000000ul
#define CONSTANT 0x7e00000300000000ul
#define REPORT 0x7e00000400000000ul
#define IN(tag, a) ((a) >> 32 == tag >> 32)
#ifdef GROUPS
#define IS_LOCAL(a) IN(LOCAL, a)
#else
#define IS_LOCAL(a) 0
#endif
#define SPACES local uchar *S, private uchar *K, global uchar *C, global uchar *R
#define BASES S, K, C, R
#define STATE SPACES, uint sp, uint ticket, ulong item
#define PASS(top) BASES, top, ticket, item

typedef global uchar *bytes;
typedef uchar __attribute__((may_alias)) m8;
typedef ushort __attribute__((may_alias)) m16;
typedef uint __attribute__((may_alias)) m32;
typedef ulong __attribute__((may_alias)) m64;
typedef uint2 __attribute__((may_alias)) m32x2;
typedef uint4 __attribute__((may_alias)) m32x4;
typedef ulong2 __attribute__((may_alias)) m64x2;
// `a + size * n`. A driver sees that the accesses of neighbouring items are consecutive only in a typed step.
#define STEP(a, size, n) ((bytes)((global uchar (*)[size])(a) + (long)(n)))
#define GL(type, a) (*(global type *)(a))
#define LO(type, a) (*(local type *)(S + ((a) - LOCAL)))
#define PR(type, a) (*(private type *)(K + ((a) - PRIVATE)))
#define CO(type, a) (*(global type *)(C + ((a) - CONSTANT)))
#define RE(type, a) (*(global type *)(R + ((a) - REPORT)))
#define SAVED(offset) (*(private m64 *)(K + sp + (offset)))
#define OUTSIDE(a) (IN(CONSTANT, a) ? C + (uint)(a) : IN(REPORT, a) ? R + (uint)(a) : (bytes)(a))

#define ACCESSES(bits, type) \
  static type get##bits(SPACES, ulong a) { \
    return IN(PRIVATE, a) ? PR(m##bits, a) : IS_LOCAL(a) ? LO(m##bits, a) : GL(m##bits, OUTSIDE(a)); \
  } \
  static void put##bits(SPACES, ulong a, type x) { \
    if (IN(PRIVATE, a)) PR(m##bits, a) = x; \
    else if (IS_LOCAL(a)) LO(m##bits, a) = x; \
    else GL(m##bits, OUTSIDE(a)) = x; \
  }
ACCESSES(8, uint)
ACCESSES(16, uint)
ACCESSES(32, uint)
ACCESSES(64, ulong)

// Groups. Local memory starts with two flags for panics and a zero, and then has two arrays for the words of shuffles.
#define BOTH_FENCES (CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define BARRIER barrier(BOTH_FENCES)
#define FLAG(turn) (((volatile local uint *)S)[turn])
#define ZERO FLAG(2)
// Keeps a GPU's compiler from holding what earlier phases have computed from the item's index.
#ifdef GPU
#define FORGET_ID lid = ((uint)get_local_id(0) + ZERO) % ITEMS;
#else
#define FORGET_ID
#endif
#define WORDS(turn, count) ((local uint *)(S + 16) + (turn) * count)
#define take_shuffle(words, lane) words[lid - lid % 32 + (lane) % 32]
#define take_shuffle_xor(words, bits) words[lid ^ (bits) % 32]
#define take_shuffle_up(words, by) words[lid - (lid % 32 >= (by) ? (by) : 0)]
#define take_shuffle_down(words, by) words[lid + (lid % 32 + (by) < 32 ? (by) : 0)]
#define take_ballot(words, mask) votes(words + (lid - lid % 32), mask)
static uint votes(local uint *words, uint mask) {
  uint all = 0;
  for (uint lane = 0; lane < 32; lane++) all |= (uint)((mask >> lane & 1) && words[lane]) << lane;
  return all;
}
#define take_match_byte(words, mask) matches(words + (lid - lid % 32), words[lid], mask)
static uint matches(local uint *words, uint own, uint mask) {
  uint all = 0;
  for (uint lane = 0; lane < 32; lane++) all |= (uint)((mask >> lane & 1) && words[lane] == own) << lane;
  return all;
}

// The hardware's subgroups. A kernel uses them, under NATIVE, only where all items are sure to take part.
// Those of `cl_khr_subgroups` are not used: Intel's CPU runtime miscompiles them in any kernel that it cannot vectorise.
#ifdef NATIVE
#define SHUFFLE(name, mode, clamp) \
  static INLINE uint name(uint word, uint by) { \
    uint result; \
    __asm__ volatile("shfl.sync." mode ".b32 %0, %1, %2, " clamp ", -1;" : "=r"(result) : "r"(word), "r"(by)); \
    return result; \
  }
SHUFFLE(own_shuffle, "idx", "31")
SHUFFLE(own_shuffle_xor, "bfly", "31")
SHUFFLE(own_shuffle_up, "up", "0")
SHUFFLE(own_shuffle_down, "down", "31")
static INLINE uint own_vote(uint vote) {
  uint all;
  __asm__ volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, -1; }" : "=r"(all) : "r"(vote));
  return all;
}
#define SUBGROUP_BARRIER __asm__ volatile("bar.warp.sync -1;" ::: "memory")
#define own_ballot(vote, mask) (own_vote(vote) & (mask))
#define SAME_BIT(byte, bit) (own_vote((byte) >> bit & 1) ^ (((byte) >> bit & 1) - 1))
#define own_match_byte(byte, mask) \
  ((mask) & SAME_BIT(byte, 0) & SAME_BIT(byte, 1) & SAME_BIT(byte, 2) & SAME_BIT(byte, 3) & \
   SAME_BIT(byte, 4) & SAME_BIT(byte, 5) & SAME_BIT(byte, 6) & SAME_BIT(byte, 7))
#endif

// The start, barriers, end and panics of a group kernel. `together` is for items that run as work-items.
// With SERIAL one work-item runs them all in turn, and `next` jumps to where the next item goes on.
// Those jumps make loops with several entries. PoCL recurses without end on such a loop in a kernel's own
// function, into which it inlines whatever asks for a work-item's id.
#ifdef SERIAL
#define RUN_INLINING NOINLINE
#define LOCAL_ID 0
#define KEPT(type, name) type name##_all[ITEMS];
#define KEEP(name) name##_all[lid] = name;
#define TAKE(name) name = name##_all[lid];
#define ENTER(label) label: sp = STACK + (uint)lid * FRAME; item = first + lid;
#define BEGIN(together) ulong first = item * ITEMS; ENTER(again0)
#define SYNC(n, next, together) \
  LIVE##n(KEEP) if (++lid < ITEMS) { next } lid = 0; way = n; turn ^= 1; ENTER(again##n) LIVE##n(TAKE)
#define END(next, together) if (++lid < ITEMS) { next } return;
#define QUIT(together) return;
#else
#define RUN_INLINING INLINE
#define LOCAL_ID get_local_id(0)
#define KEPT(type, name)
#define BEGIN(together) together
#define SYNC(n, next, together) together after##n: turn ^= 1;
#define END(next, together) together
#define QUIT(together) together
#endif

// Integers of 65 to 128 bits: the low word, and then the high one.
typedef ulong2 wide;
static wide wide_from(long x) { return (wide)((ulong)x, (ulong)(x >> 63)); }
static bool wide_equal(wide a, wide b) { return (a.x == b.x) & (a.y == b.y); }
static bool wide_less(wide a, wide b) { return a.y == b.y ? a.x < b.x : a.y < b.y; }
static wide wide_add(wide a, wide b) { return (wide)(a.x + b.x, a.y + b.y + (a.x + b.x < a.x)); }
static wide wide_sub(wide a, wide b) { return (wide)(a.x - b.x, a.y - b.y - (a.x < b.x)); }
static wide wide_mul(wide a, wide b) { return (wide)(a.x * b.x, mul_hi(a.x, b.x) + a.x * b.y + a.y * b.x); }
static wide wide_mul_high(wide a, wide b) {
  wide first = wide_add((wide)(a.x * b.y, mul_hi(a.x, b.y)), (wide)(mul_hi(a.x, b.x), 0ul));
  wide second = wide_add((wide)(a.y * b.x, mul_hi(a.y, b.x)), (wide)(first.x, 0ul));
  return wide_add(wide_add((wide)(a.y * b.y, mul_hi(a.y, b.y)), (wide)(first.y, 0ul)), (wide)(second.y, 0ul));
}
// OpenCL C takes a shift's distance modulo 64.
static wide wide_shl(wide a, wide n) {
  return n.x & 64 ? (wide)(0ul, a.x << n.x) : (wide)(a.x << n.x, a.y << n.x | a.x >> 1 >> ~n.x);
}
static wide wide_shr(wide a, wide n) {
  return n.x & 64 ? (wide)(a.y >> n.x, 0ul) : (wide)(a.x >> n.x | a.y << 1 << ~n.x, a.y >> n.x);
}
static wide wide_sign(wide a) { return (wide)((ulong)((long)a.y >> 63)); }
static wide wide_sar(wide a, wide n) { return wide_shr(a ^ wide_sign(a), n) ^ wide_sign(a); }
static wide wide_flip(wide a, wide sign) { return wide_sub(a ^ sign, sign); }
static NOINLINE wide wide_div(wide a, wide b) {
  if ((a.y | b.y) == 0) return (wide)(a.x / b.x, 0ul);
  wide rest = (wide)(0ul), one = (wide)(1ul, 0ul);
  for (int bit = 0; bit < 128; bit++) {
    bool carries = rest.y >> 63;
    rest = wide_shl(rest, one) | (wide)(a.y >> 63, 0ul);
    a = wide_shl(a, one);
    if (carries || !wide_less(rest, b)) rest = wide_sub(rest, b), a |= one;
  }
  return a;
}
static wide wide_rem(wide a, wide b) { return wide_sub(a, wide_mul(wide_div(a, b), b)); }
static wide wide_signed_div(wide a, wide b) {
  return wide_flip(wide_div(wide_flip(a, wide_sign(a)), wide_flip(b, wide_sign(b))), wide_sign(a ^ b));
}
static wide wide_signed_rem(wide a, wide b) { return wide_sub(a, wide_mul(wide_signed_div(a, b), b)); }

// Counting and reversing bits.
static uint ones32(uint x) { return popcount(x); }
static ulong ones64(ulong x) { return popcount(x); }
static wide ones128(wide x) { return (wide)(popcount(x.x) + popcount(x.y), 0ul); }
static uint leading32(uint x) { return clz(x); }
static ulong leading64(ulong x) { return clz(x); }
static wide leading128(wide x) { return (wide)(x.y ? clz(x.y) : 64 + clz(x.x), 0ul); }
static uint swap32(uint x) { return x << 24 | (x & 0xff00) << 8 | (x >> 8 & 0xff00) | x >> 24; }
static ulong swap64(ulong x) { return (ulong)swap32((uint)x) << 32 | swap32((uint)(x >> 32)); }
static wide swap128(wide x) { return (wide)(swap64(x.y), swap64(x.x)); }
static uint mirror32(uint x) {
  x = (x & 0x55555555u) << 1 | (x >> 1 & 0x55555555u);
  x = (x & 0x33333333u) << 2 | (x >> 2 & 0x33333333u);
  return swap32((x & 0x0f0f0f0fu) << 4 | (x >> 4 & 0x0f0f0f0fu));
}
static ulong mirror64(ulong x) { return (ulong)mirror32((uint)x) << 32 | mirror32((uint)(x >> 32)); }
static wide mirror128(wide x) { return (wide)(mirror64(x.y), mirror64(x.x)); }

// Floats. A quotient or a root of floats that is rounded to a double first rounds to the right float.
#ifdef EXACT_DIVISION
#define DIVIDE(a, b) (a / b)
#define ROOT sqrt
#else
#define DIVIDE(a, b) ((float)(through_double(a) / (double)b))
#define ROOT(a) ((float)sqrt(through_double(a)))
#ifdef cl_khr_fp64
// Out of line, so that no compiler narrows the operation again.
static NOINLINE double through_double(float a) { return a; }
#endif
#endif
// These change only the sign of a NaN, for which NVIDIA's `neg` and `abs` may give any other.
#ifdef NATIVE
#define SIGN(name, type, instruction, mask, class) \
  static INLINE type name(type x) { __asm__(instruction " %0, %0, " mask ";" : "+" class(x)); return x; }
SIGN(negate32, float, "xor.b32", "0x80000000", "f")
SIGN(magnitude32, float, "and.b32", "0x7fffffff", "f")
SIGN(negate64, double, "xor.b64", "0x8000000000000000", "d")
SIGN(magnitude64, double, "and.b64", "0x7fffffffffffffff", "d")
#else
#define negate32(x) (-(x))
#define negate64(x) (-(x))
#define magnitude32 fabs
#define magnitude64 fabs
#endif
// NVIDIA's assembler miscompiles `abs` and some 16-bit instructions; see the device compiler's `nvptx/errata.rs`.
// Its optimiser makes neither from a value that has passed through one of these.
#ifdef NATIVE
static INLINE uint H32(uint x) { __asm__("mov.b32 %0, %0;" : "+r"(x)); return x; }
static INLINE ulong H64(ulong x) { __asm__("mov.b64 %0, %0;" : "+l"(x)); return x; }
#else
#define H32
// Intel's runtime for CPUs takes the magnitude of the least `long` to be positive, unless it loses sight of the negation.
static INLINE ulong H64(ulong x) { CARRIED ulong copy = x; return copy; }
#endif
// Unlike `fmin`, these treat a signalling NaN as a quiet one.
#define LESSER(a, b) (b < a || a != a ? b : a)
#define GREATER(a, b) (b > a || a != a ? b : a)
// The bit of `llvm.is.fpclass` for a float's bits.
static uint classify(bool is_negative, ulong size, ulong least_normal, ulong infinity) {
  if (size > infinity) return size & least_normal >> 1 ? 2 : 1;
  uint rank = size == 0 ? 0 : size < least_normal ? 1 : size < infinity ? 2 : 3;
  return is_negative ? 32 >> rank : 64 << rank;
}
#define class32(x) classify(x >> 31, x & 0x7fffffffu, 1u << 23, 0xffu << 23)
#define class64(x) classify(x >> 63, x & ~(1ul << 63), 1ul << 52, 0x7fful << 52)

// Atomics.
#define GROUP_FENCE mem_fence(BOTH_FENCES)
#ifdef NATIVE
#define DEVICE_FENCE __asm__ volatile("fence.sc.gpu;" ::: "memory")
#elif defined SCOPED_FENCES
#define DEVICE_FENCE atomic_work_item_fence(BOTH_FENCES, memory_order_seq_cst, memory_scope_device)
#endif
enum { Load, Store, Compare, Swap, Add, And, Or, Xor, Min, Max, MinSigned, MaxSigned, AddFloat };
// An Add of the constant 1, for which NVIDIA has a faster instruction.
enum { Increment = AddFloat + 1 };
#define sum32(a, b) as_uint(as_float(a) + as_float(b))
#ifdef cl_khr_fp64
#define sum64(a, b) as_ulong(as_double(a) + as_double(b))
#else
#define sum64(a, b) 0
#endif
#define UPDATE(space, bits, type, prefix) \
  static INLINE u##type space##_update##bits(volatile space m##bits *at, int access, u##type x, u##type next) { \
    volatile space u##type *p = (volatile space u##type *)at; \
    switch (access) { \
      case Load: return prefix##_add(p, (u##type)0); \
      case Store: case Swap: return prefix##_xchg(p, x); \
      case Compare: return prefix##_cmpxchg(p, x, next); \
      case Add: return prefix##_add(p, x); \
      case Increment: return prefix##_inc(p); \
      case And: return prefix##_and(p, x); \
      case Or: return prefix##_or(p, x); \
      case Xor: return prefix##_xor(p, x); \
      case Min: return prefix##_min(p, x); \
      case Max: return prefix##_max(p, x); \
      case MinSigned: return prefix##_min((volatile space type *)p, (type)x); \
      case MaxSigned: return prefix##_max((volatile space type *)p, (type)x); \
    } \
    u##type old, seen = *p; \
    do old = seen, seen = prefix##_cmpxchg(p, old, sum##bits(old, x)); while (seen != old); \
    return old; \
  }
#define UPDATES(bits, type, prefix) \
  UPDATE(global, bits, type, prefix) \
  UPDATE(local, bits, type, prefix) \
  static INLINE u##type update##bits(SPACES, ulong a, int access, u##type x, u##type next) { \
    if (IS_LOCAL(a)) return local_update##bits(&LO(m##bits, a), access, x, next); \
    if (!IN(PRIVATE, a)) return global_update##bits(&GL(m##bits, OUTSIDE(a)), access, x, next); \
    u##type old = PR(m##bits, a); \
    u##type results[] = {old, x, old == x ? next : old, x, old + x, old & x, old | x, old ^ x, min(old, x), \
                         max(old, x), min((type)old, (type)x), max((type)old, (type)x), sum##bits(old, x)}; \
    PR(m##bits, a) = results[access]; \
    return old; \
  }
UPDATES(32, int, atomic)
#ifdef WIDE_ATOMICS
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable
UPDATES(64, long, atom)
#endif

