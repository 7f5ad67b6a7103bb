//! The outside programs that tests and benchmarks use.

use std::process::Command;

use anyhow::{Context, Result};

use crate::workspace::run;

/// Debian packages for the tests and linters.
pub const FOR_TESTS: &[&str] = &[
    "binutils",
    "busybox-static",
    "ceph-common",
    "ceph-mon",
    "ceph-osd",
    "cmake",
    "cpio",
    "dapl2-utils",
    "ethtool",
    "fio",
    "gcc",
    "gcc-12",
    "git",
    "ibverbs-providers",
    "ibverbs-utils",
    "infiniband-diags",
    "iproute2",
    "kmod",
    "libc6-dev",
    "libclang-dev",
    "libelf1",
    "libfabric-bin",
    "libibverbs-dev",
    "librdmacm-dev",
    "make",
    "nftables",
    "openmpi-bin",
    "perftest",
    "python3-pyverbs",
    "python3",
    "qemu-system-x86",
    "qperf",
    "rdmacm-utils",
    "shellcheck",
    "tshark",
    "ucx-utils",
    "util-linux",
    "xz-utils",
];

/// Debian packages for the benchmark.
pub const FOR_BENCHMARKS: &[&str] = &[
    "ethtool",
    "iperf3",
    "iproute2",
    "nftables",
    "openmpi-bin",
    "perftest",
    "rdmacm-utils",
    "util-linux",
];

/// Installs those of the packages that are missing.
pub fn install(packages: &[&str]) -> Result<()> {
    let listing = Command::new("dpkg-query")
        .args(["--show", "--showformat=${db:Status-Status} ${Package}\n"])
        .output()
        .with_context(|| {
            format!(
                "this is not Debian; install the equivalents of {packages:?} and use cargo test"
            )
        })?;
    let listing = String::from_utf8_lossy(&listing.stdout);
    let installed: Vec<_> =
        listing.lines().filter_map(|it| it.strip_prefix("installed ")).collect();
    let missing: Vec<_> = packages.iter().filter(|name| !installed.contains(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("Installing {missing:?}");
    run(apt_get().arg("update"))?;
    // Slim images leave documentation out, and rdma-core's test suite is shipped there.
    let keep_tests = ["-o", "Dpkg::Options::=--path-include=/usr/share/doc/rdma-core*"];
    run(apt_get()
        .args(keep_tests)
        .args(["install", "--yes", "--no-install-recommends"])
        .args(missing))
}

fn apt_get() -> Command {
    let mut command =
        Command::new(if rustix::process::geteuid().is_root() { "env" } else { "sudo" });
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
    command
}
