//! conda-forge's UCX. Debian's is years older.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Where it is, after installing it if need be.
pub fn prefix() -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let cache =
        cache.or_else(|| Some(env::home_dir()?.join(".cache"))).context("HOME is not set")?;
    let prefix = cache.join("verbatim/ucx");
    if !prefix.join("bin/ucx_perftest").exists() {
        let mut create = Command::new("micromamba");
        create
            .args(crate::words("create --yes --override-channels --channel conda-forge --prefix"));
        let status = create.arg(&prefix).arg("ucx").status();
        let status = status.context("UCX comes from conda-forge, which needs micromamba")?;
        ensure!(status.success(), "{create:?} failed: {status}");
    }
    Ok(prefix)
}
