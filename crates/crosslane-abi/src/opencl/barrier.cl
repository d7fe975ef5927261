// The barrier behind which a kernel ends a fused run; the runtime's `hal/fusion/barrier.rs` has the scheme. MEET is a
// barrier within the group.
#define PLACE (get_local_id(0) + get_local_size(0) * get_local_id(1))
#define PLACES (get_local_size(0) * get_local_size(1))
#define GROUP_COUNT (get_num_groups(0) * get_num_groups(1) * get_num_groups(2))

// Runs `fill` for each `share` that the group claims, and waits until all are done. The first counter has the claims,
// and the second the shares that are done and then the groups that have passed. The last of those resets both.
//
// The fence before a share is counted pairs with the one after each group's wait, at device scope, and MEET extends both
// to the group's other work-items. That second fence also orders the group's claims before the reset.
#define FILL_ALL(counters, count, fill) \
  local uint claimed; \
  const uint shares = count; \
  for (;;) { \
    if (PLACE == 0) claimed = atomic_inc(counters); \
    MEET; \
    uint share = claimed; \
    if (share >= shares) break; \
    fill; \
    MEET; \
    if (PLACE == 0) { DEVICE_FENCE; atomic_inc(counters + 1); } \
  } \
  if (PLACE == 0) { \
    while (atomic_cmpxchg(counters + 1, 0, 0) < shares) {} \
    DEVICE_FENCE; \
    if (atomic_inc(counters + 1) == shares + GROUP_COUNT - 1) { \
      DEVICE_FENCE; \
      atomic_xchg(counters, 0); \
      atomic_xchg(counters + 1, 0); \
    } \
  } \
  MEET;
