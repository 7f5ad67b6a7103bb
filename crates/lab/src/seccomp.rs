//! Forbids `process_vm_readv` and `process_vm_writev`, as container runtimes do.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};

const fn instruction(code: u32, k: u32, skip_if_true: u8) -> sock_filter {
    sock_filter { code: code as u16, jt: skip_if_true, jf: 0, k }
}

static FILTER: [sock_filter; 5] = [
    instruction(BPF_LD | BPF_W | BPF_ABS, std::mem::offset_of!(libc::seccomp_data, nr) as u32, 0),
    instruction(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_process_vm_readv as u32, 2),
    instruction(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_process_vm_writev as u32, 1),
    instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
];

fn install() -> std::io::Result<()> {
    rustix::thread::set_no_new_privs(true)?;
    let program = sock_fprog { len: FILTER.len() as u16, filter: FILTER.as_ptr().cast_mut() };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: `program` describes a static filter, which the kernel only reads.
    match unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}

/// Makes both calls fail with `EPERM` in the command and its descendants.
pub(crate) fn forbid_cross_memory(command: &mut Command) {
    // SAFETY: `install` makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(install) };
}

#[cfg(test)]
mod tests {
    fn copy_nothing() -> [bool; 2] {
        [libc::SYS_process_vm_readv, libc::SYS_process_vm_writev].map(|call| {
            // SAFETY: both lists of buffers are empty.
            unsafe {
                libc::syscall(call, libc::getpid(), 0usize, 0usize, 0usize, 0usize, 0usize) == 0
            }
        })
    }

    #[test]
    fn the_filter_refuses_both_calls() {
        // A filter binds only the thread that installs it.
        let filtered = std::thread::spawn(|| super::install().map(|()| copy_nothing()));
        assert_eq!(filtered.join().unwrap().unwrap(), [false, false]);
    }
}
