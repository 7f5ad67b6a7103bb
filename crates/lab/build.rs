//! Builds `fast_clock.rs` as a shared object.

use std::env;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=fast_clock.rs");
    let [rustc, target, out] =
        ["RUSTC", "TARGET", "OUT_DIR"].map(|name| env::var_os(name).expect("cargo sets it"));
    let mut command = Command::new(rustc);
    command.args(["fast_clock.rs", "--edition=2024", "--crate-type=cdylib", "--deny=warnings"]);
    command.args(["-O", "-Cstrip=symbols", "--target"]).arg(target).arg("--out-dir").arg(out);
    assert!(command.status().expect("rustc runs").success(), "{command:?} failed");
}
