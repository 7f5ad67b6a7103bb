//! Builds `fast_clock.rs` as a shared object, and `mpi_job.rs` as a program.

use std::env;
use std::process::Command;

fn main() {
    let [rustc, target, out] =
        ["RUSTC", "TARGET", "OUT_DIR"].map(|name| env::var_os(name).expect("cargo sets it"));
    for (source, kind) in [("fast_clock.rs", "cdylib"), ("mpi_job.rs", "bin")] {
        println!("cargo::rerun-if-changed={source}");
        let mut command = Command::new(&rustc);
        command.args([source, "--edition=2024", "--crate-type", kind, "--deny=warnings"]);
        command.args(["-O", "-Cstrip=symbols", "--target"]).arg(&target).arg("--out-dir").arg(&out);
        assert!(command.status().expect("rustc runs").success(), "{command:?} failed");
    }
}
