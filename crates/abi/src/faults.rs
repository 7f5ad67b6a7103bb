//! Calls that injected faults make fail.

use std::ffi::c_int;

use verbatim_device::faults;

use crate::boundary::{refuse, set_errno};
use crate::process::settings;

/// The `errno` with which the call fails in place of running.
#[cold]
#[inline(never)]
pub fn intercept(name: &'static str) -> Option<c_int> {
    // The process's first call comes here, to learn whether there are faults.
    settings().ok()?;
    if let Some(errno) = faults::fail_call(name) {
        return Some(set_errno(errno));
    }
    let errno = faults::is_removed().then(|| after_removal(name))??;
    Some(refuse(name, faults::removed(errno), false))
}

/// What Linux gives once a device has gone. Calls that need no kernel go on working, and so do
/// those that free something. A removed id refuses calls by itself.
fn after_removal(name: &str) -> Option<c_int> {
    const STILL_WORK: &[&str] = &[
        "destroy",
        "dealloc",
        "dereg",
        "close",
        "free",
        "detach",
        "ack_",
        "_poll",
        "notify",
        "_event",
        "device_list",
        "ibv_wr_*",
    ];
    match name {
        "ibv_open_device" | "rdma_get_devices" | "rdma_resolve_addr" | "rdma_bind_addr" => {
            Some(libc::ENODEV)
        }
        _ if name.starts_with("rdma_") || STILL_WORK.iter().any(|it| name.contains(it)) => None,
        _ => Some(libc::EIO),
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    fn sources(path: &Path) -> String {
        match std::fs::read_dir(path) {
            Ok(entries) => entries.map(|entry| sources(&entry.unwrap().path())).collect(),
            Err(_) => std::fs::read_to_string(path).unwrap(),
        }
    }

    #[test]
    fn a_batch_cannot_be_posted_to_a_removed_device() {
        assert_eq!(super::after_removal("ibv_wr_complete"), Some(libc::EIO));
        assert_eq!(super::after_removal("ibv_wr_*"), None);
    }

    #[test]
    fn every_call_that_can_be_failed_has_its_name_at_the_boundary() {
        let sources = sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
        let calls = verbatim_settings::fault::CALLS.iter();
        let missing: Vec<_> =
            calls.filter(|call| !sources.contains(&format!("{call:?}"))).collect();
        assert!(missing.is_empty(), "{missing:?}");
    }
}
