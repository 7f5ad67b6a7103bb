//! A second process for a test, and a line on which to talk to it.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{Address, Remote};

/// One side of a connection between a test and its [`Child`].
pub struct Line(UnixStream);

impl Line {
    pub fn tell(&self, word: u64) {
        (&self.0).write_all(&word.to_ne_bytes()).expect("the other process is gone");
    }

    pub fn hear(&self) -> u64 {
        let mut bytes = [0; 8];
        (&self.0).read_exact(&mut bytes).expect("the other process is gone");
        u64::from_ne_bytes(bytes)
    }

    /// Waits until the other side calls this too.
    pub fn meet(&self) {
        self.tell(0);
        self.hear();
    }

    pub fn swap(&self, mine: Address) -> Address {
        let gid = u128::from_be_bytes(mine.gid);
        let Remote { address, key } = mine.memory;
        for word in [(gid >> 64) as u64, gid as u64, mine.qpn.into(), address, key.into()] {
            self.tell(word);
        }
        let [high, low, qpn, address, key] = [(); 5].map(|()| self.hear());
        let gid = ((u128::from(high) << 64) | u128::from(low)).to_be_bytes();
        Address { gid, qpn: qpn as u32, memory: Remote { address, key: key as u32 } }
    }
}

/// A forked process. It dies with the thread that made it.
pub struct Child {
    pid: libc::pid_t,
    pub line: Line,
}

impl Child {
    /// Runs `body` in a fork of this process, which then leaves through `exit`.
    pub fn fork(body: impl FnOnce(&Line)) -> Self {
        let (near, far) = UnixStream::pair().unwrap();
        // SAFETY: a test has its process to itself, and the harness's thread waits with no lock.
        let pid = unsafe { libc::fork() };
        assert!(pid >= 0, "cannot fork");
        if pid > 0 {
            return Self { pid, line: Line(near) };
        }
        drop(near);
        // SAFETY: this option takes no pointer.
        unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
        let outcome = catch_unwind(AssertUnwindSafe(|| body(&Line(far))));
        std::process::exit(outcome.is_err().into())
    }

    /// Waits for the body to return.
    #[track_caller]
    pub fn join(self) {
        assert_eq!(self.wait(0), 0, "the child's wait status");
    }

    pub fn kill(self) {
        self.signal(libc::SIGKILL);
        assert!(libc::WIFSIGNALED(self.wait(0)), "the child had already ended");
    }

    /// Returns once all of the child's threads have stopped.
    pub fn stop(&self) {
        self.signal(libc::SIGSTOP);
        assert!(libc::WIFSTOPPED(self.wait(libc::WUNTRACED)), "the child had already ended");
    }

    pub fn resume(&self) {
        self.signal(libc::SIGCONT);
    }

    fn signal(&self, signal: i32) {
        // SAFETY: the id is that of our own child, which has not been reaped.
        assert_eq!(unsafe { libc::kill(self.pid, signal) }, 0);
    }

    fn wait(&self, options: i32) -> i32 {
        let mut status = 0;
        // SAFETY: `status` is writable.
        assert_eq!(unsafe { libc::waitpid(self.pid, &mut status, options) }, self.pid);
        status
    }
}
