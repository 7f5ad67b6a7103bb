//! Linux takes commands on an RDMA descriptor only with the very credentials that opened it
//! (`ib_safe_file_access`). A forked child has new ones, as does a process that changes user or group.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use verbatim_device::{Refusal, record};

use crate::process::{REPORTER, settings};

static FORKS: AtomicU32 = AtomicU32::new(0);

pub fn note_fork() {
    FORKS.fetch_add(1, Relaxed);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Credentials {
    forks: u32,
    /// The real, effective and saved user, then group.
    ids: [u32; 6],
}

impl Credentials {
    pub fn current() -> Self {
        let mut ids = [0; 6];
        let [user, effective_user, saved_user, group, effective_group, saved_group] = &mut ids;
        // SAFETY: each pointer is a place for one id.
        unsafe {
            libc::getresuid(user, effective_user, saved_user);
            libc::getresgid(group, effective_group, saved_group);
        }
        Self { forks: FORKS.load(Relaxed), ids }
    }

    /// For a command on the `object` that was opened with these.
    pub fn check(&self, object: &str) -> Result<(), Refusal> {
        let now = Self::current();
        let (rule, change) = match now {
            _ if now == *self => return Ok(()),
            _ if now.forks != self.forks => ("fork", "a fork"),
            _ => ("credentials", "a change of user or group"),
        };
        let message = format_args!(
            "this {object} was opened before {change} and is used after it; open it afterwards"
        );
        record::would_fail(&REPORTER, settings()?.strict, rule, libc::EACCES, message)
    }
}
