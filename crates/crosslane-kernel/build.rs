//! Has cargo watch the files that only the device compile reads, so that GPU code follows them.

fn main() {
    println!("cargo::rerun-if-changed=src");
}
