//! Says why launches were not fused or replayed, if `CROSSLANE_EXPLAIN` is set.

use super::{NO_RUN, NO_RUN_TO_END, Obstacle, is_fusion_on};
use crate::base::complain;
use crate::hal::Launch;
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::sync::LazyLock;

/// Says once for each kernel and obstacle why a launch was not fused, unless
/// the optimiser is off.
#[inline]
pub(crate) fn explain(launch: &Launch, obstacle: Obstacle) {
    if *EXPLAINS && is_fusion_on() {
        say(launch, "fused", obstacle);
    }
}

/// Likewise, why a launch was not replayed.
#[cfg(feature = "cuda")]
pub(crate) fn explain_replay(launch: &Launch, obstacle: Obstacle) {
    if *EXPLAINS {
        say(launch, "replayed", obstacle);
    }
}

static EXPLAINS: LazyLock<bool> = LazyLock::new(|| {
    std::env::var_os("CROSSLANE_EXPLAIN").is_some_and(|it| !it.is_empty() && it != "0")
});

#[cold]
fn say(launch: &Launch, what: &str, obstacle: Obstacle) {
    static SAID: Mutex<BTreeSet<(&str, Obstacle)>> = Mutex::new(BTreeSet::new());
    let (kernel, mut said) = (launch.kernel, SAID.lock());
    // A closure's type says nothing, and can take hundreds of characters.
    let name = kernel
        .name
        .split_once('<')
        .filter(|it| it.1.contains("{closure"))
        .map_or(kernel.name, |it| it.0);
    // A kernel that has not ended a run is then tried as the start of one, which adds nothing.
    let has_better_reason =
        [NO_RUN, NO_RUN_TO_END].contains(&obstacle) && said.iter().any(|it| it.0 == name);
    if !has_better_reason && said.insert((name, obstacle)) {
        complain(format_args!(
            "a launch of kernel `{name}` ({}:{}) was not {what}: {obstacle}",
            kernel.file, kernel.line
        ));
    }
}
