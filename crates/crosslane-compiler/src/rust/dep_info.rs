//! Checks that the second compile of a dependency read what the host's compile had read.

use crate::base::files;
use anyhow::{Result, bail};
use std::collections::BTreeSet;
use std::path::Path;
use std::time::SystemTime;

/// Compares rustc's two lists of sources and variables. `folder` is where both compiles ran.
pub fn compare(host: &Path, device: &Path, folder: &Path) -> Result<()> {
    // rustc writes its list as soon as it has read the sources.
    let (read, now) = (files::modified(host), Some(SystemTime::now()));
    let [host, device] = [host, device].map(|it| std::fs::read_to_string(it).unwrap_or_default());
    let [on_host, on_device] = [&host, &device].map(|it| variables(it));
    // A wrapper that caches may have left no list.
    if let Some(setting) = on_device.difference(&on_host).next().filter(|_| !host.is_empty()) {
        let name = setting.split('=').next().unwrap_or_default();
        bail!(
            "it reads the variable `{name}`, which had another value when the host's code was compiled"
        );
    }
    for source in sources(&host) {
        let modified = files::modified(&folder.join(&source));
        if read < modified && modified <= now {
            bail!("{source} was edited during the build; build again");
        }
    }
    Ok(())
}

fn variables(list: &str) -> BTreeSet<&str> {
    let settings = list.lines().filter_map(|line| line.strip_prefix("# env-dep:"));
    settings
        .filter(|it| !it.starts_with("RUSTC_BOOTSTRAP") && !it.starts_with("RUSTC_WRAPPER"))
        .collect()
}

fn sources(list: &str) -> impl Iterator<Item = String> {
    let rules = list
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(|line| line.strip_suffix(':'));
    rules.map(|file| file.replace("\\ ", " "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::files::Scratch;

    #[test]
    fn a_changed_variable_or_source_is_named() {
        let folder =
            std::env::temp_dir().join(format!("crosslane-dep-info-{}", std::process::id()));
        let folder = Scratch::new(folder).unwrap();
        let write = |name: &str, text: &str, seconds| {
            let path = folder.0.join(name);
            std::fs::write(&path, text).unwrap();
            let time = SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(seconds);
            std::fs::File::open(&path).unwrap().set_modified(time).unwrap();
            path
        };
        let list = |value| format!("out: a\\ b.rs\n\na\\ b.rs:\n\n# env-dep:SEED={value}\n");
        let (one, two) = (write("one", &list(1), 5), write("two", &list(2), 5));
        let error = |device| compare(&one, device, &folder.0).err().map(|it| it.to_string());
        write("a b.rs", "", 4);
        assert_eq!(error(&one), None);
        assert!(error(&two).unwrap().contains("`SEED`"));
        write("a b.rs", "", 6);
        assert!(error(&one).unwrap().contains("a b.rs was edited"));
    }
}
