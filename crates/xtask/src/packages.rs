//! The outside programs that tests and benchmarks use.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::workspace::run;

/// Debian packages for the tests and linters.
pub const FOR_TESTS: &[&str] = &[
    "busybox-static",
    "cpio",
    "ethtool",
    "gcc",
    "gcc-12",
    "git",
    "ibverbs-providers",
    "ibverbs-utils",
    "iproute2",
    "kmod",
    "libc6-dev",
    "libelf1",
    "libibverbs-dev",
    "librdmacm-dev",
    "make",
    "nftables",
    "perftest",
    "python3-pyverbs",
    "qemu-system-x86",
    "rdmacm-utils",
    "shellcheck",
    "tshark",
    "ucx-utils",
    "util-linux",
    "xz-utils",
];

/// Debian packages for the benchmark.
pub const FOR_BENCHMARKS: &[&str] =
    &["ethtool", "iperf3", "iproute2", "nftables", "perftest", "rdmacm-utils", "util-linux"];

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
    run(apt_get().args(["install", "--yes", "--no-install-recommends"]).args(missing))
}

fn apt_get() -> Command {
    let mut command =
        Command::new(if rustix::process::geteuid().is_root() { "env" } else { "sudo" });
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
    command
}

/// The folder with conda-forge's UCX, which is installed on first use. Debian's is years older.
pub fn ucx() -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let cache =
        cache.or_else(|| Some(env::home_dir()?.join(".cache"))).context("HOME is not set")?;
    let prefix = cache.join("verbatim/ucx");
    if !prefix.join("bin/ucx_perftest").exists() {
        run(Command::new("micromamba")
            .args([
                "create",
                "--yes",
                "--override-channels",
                "--channel",
                "conda-forge",
                "--prefix",
            ])
            .arg(&prefix)
            .arg("ucx"))
        .context("comparing with UCX needs micromamba, which installs it from conda-forge")?;
    }
    Ok(prefix.join("bin"))
}
