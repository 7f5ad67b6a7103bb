//! A peer that is stopped after its last check, just before it copies directly.
#![cfg(target_arch = "x86_64")]

use std::time::{Duration, Instant};

use verbatim_testkit::*;

fn trace(request: libc::c_uint, pid: i32, address: usize, data: usize) -> libc::c_long {
    // SAFETY: none of the requests made here takes a pointer, and `pid` is our own child.
    let result = unsafe { libc::ptrace(request, pid, address, data) };
    assert_ne!(result, -1, "ptrace request {request:#x} failed with errno {}", errno());
    result
}

/// Lets a child run until it is about to enter the system call `number`.
fn stop_before(pid: i32, number: libc::c_long) {
    trace(libc::PTRACE_SEIZE, pid, 0, libc::PTRACE_O_TRACESYSGOOD as usize);
    trace(libc::PTRACE_INTERRUPT, pid, 0, 0);
    let start = Instant::now();
    loop {
        let mut status = 0;
        // SAFETY: `status` is writable.
        assert_eq!(unsafe { libc::waitpid(pid, &mut status, 0) }, pid);
        let is_at_call = libc::WSTOPSIG(status) == libc::SIGTRAP | 0x80;
        if is_at_call && trace(libc::PTRACE_PEEKUSER, pid, 8 * libc::ORIG_RAX as usize, 0) == number
        {
            return;
        }
        assert!(start.elapsed() < PATIENCE, "it made no direct copy");
        trace(libc::PTRACE_SYSCALL, pid, 0, 0);
    }
}

#[test]
fn deregistering_shuts_out_a_copier_stopped_between_its_check_and_its_copy() {
    // The wire, capture and faults all turn direct copies off.
    if std::env::var("TESTKIT_OPTIONS").is_ok_and(|options| !options.is_empty()) {
        return;
    }
    under_verbatim_only(|| {
        let child = Child::fork(|line| {
            line.tell(std::process::id().into());
            let (end, peer) = End::across(line, Setup::RC);
            end.memory.fill(1);
            let mut status = IBV_WC_SUCCESS;
            while status == IBV_WC_SUCCESS {
                std::thread::sleep(Duration::from_millis(1));
                end.qp.post(Work::write(1, &[end.memory.sge(0..100)], peer.memory));
                status = end.sends.wait().status;
            }
            assert_eq!(status_name(status), status_name(IBV_WC_REM_ACCESS_ERR));
        });
        let pid = child.line.hear();
        // SAFETY: it takes no pointer. Under Yama a child needs this leave to copy to its parent.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, pid) };
        let (end, _) = End::across(&child.line, Setup::RC);
        stop_before(pid as i32, libc::SYS_process_vm_writev);
        end.memory.mr.destroy().unwrap();
        end.memory.write(0, &[0; 100]);
        trace(libc::PTRACE_DETACH, pid as i32, 0, 0);
        child.join();
        end.memory.expect_zeroes();
    });
}
