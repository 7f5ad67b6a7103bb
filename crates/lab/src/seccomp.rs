//! System call filters that imitate a container runtime, or a host with other limits.
#![allow(unsafe_code)]

use std::mem::offset_of;
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO,
    seccomp_data, sock_filter, sock_fprog,
};

const fn instruction(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

const LOAD_CALL: sock_filter =
    instruction(BPF_LD | BPF_W | BPF_ABS, offset_of!(seccomp_data, nr) as u32);

/// Loads an `int` argument.
const fn load_argument(index: usize) -> sock_filter {
    let low_half = if cfg!(target_endian = "big") { 4 } else { 0 };
    let offset = offset_of!(seccomp_data, args) + 8 * index + low_half;
    instruction(BPF_LD | BPF_W | BPF_ABS, offset as u32)
}

/// Skips `jt` instructions if what was loaded is `value`, and `jf` if not.
const fn branch(value: i64, jt: u8, jf: u8) -> sock_filter {
    sock_filter { jt, jf, ..instruction(BPF_JMP | BPF_JEQ | BPF_K, value as u32) }
}

const fn answer(action: u32) -> sock_filter {
    instruction(BPF_RET | BPF_K, action)
}

/// Makes `process_vm_readv` and `process_vm_writev` fail with `EPERM`.
pub(crate) const NO_CROSS_MEMORY: &[sock_filter] = &[
    LOAD_CALL,
    branch(libc::SYS_process_vm_readv, 2, 0),
    branch(libc::SYS_process_vm_writev, 1, 0),
    answer(SECCOMP_RET_ALLOW),
    answer(SECCOMP_RET_ERRNO | libc::EPERM as u32),
];

/// Makes `SO_RCVBUF` and `SO_SNDBUF` succeed and do nothing. The real cap is the whole machine's.
pub(crate) const DEFAULT_SOCKET_BUFFERS: &[sock_filter] = &[
    LOAD_CALL,
    branch(libc::SYS_setsockopt, 0, 5),
    load_argument(1),
    branch(libc::SOL_SOCKET as i64, 0, 3),
    load_argument(2),
    branch(libc::SO_RCVBUF as i64, 2, 0),
    branch(libc::SO_SNDBUF as i64, 1, 0),
    answer(SECCOMP_RET_ALLOW),
    answer(SECCOMP_RET_ERRNO),
];

fn install(filter: &[sock_filter]) -> std::io::Result<()> {
    rustix::thread::set_no_new_privs(true)?;
    let program = sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: `program` describes a live filter, which the kernel only reads.
    match unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}

/// Binds the command and its descendants.
pub(crate) fn apply(filter: &'static [sock_filter], command: &mut Command) {
    // SAFETY: `install` makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(move || install(filter)) };
}

#[cfg(test)]
mod tests {
    use rustix::net::sockopt;

    use super::*;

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
        let filtered = std::thread::spawn(|| install(NO_CROSS_MEMORY).map(|()| copy_nothing()));
        assert_eq!(filtered.join().unwrap().unwrap(), [false, false]);
    }

    #[test]
    fn a_socket_keeps_its_buffer_and_takes_other_options() {
        let filtered = std::thread::spawn(|| {
            install(DEFAULT_SOCKET_BUFFERS).unwrap();
            let socket = std::os::unix::net::UnixDatagram::unbound().unwrap();
            let before = sockopt::socket_recv_buffer_size(&socket);
            sockopt::set_socket_recv_buffer_size(&socket, 10_000).unwrap();
            assert_eq!(sockopt::socket_recv_buffer_size(&socket), before);
            sockopt::set_socket_broadcast(&socket, true).unwrap();
            assert_eq!(sockopt::socket_broadcast(&socket), Ok(true));
        });
        filtered.join().unwrap();
    }
}
