//! What the C interface adds to the device: failure values, object lifetimes, names, and the choice
//! of which refusals to explain.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::transmute;
use std::os::unix::process::ExitStatusExt;
use std::{env, fs, ptr, thread};

use libc::{EINVAL, EOPNOTSUPP};
use verbatim_testkit::*;

fn symbol(library: *mut c_void, name: &CStr) -> *mut c_void {
    // SAFETY: the handle is open and the name is a C string.
    let symbol = unsafe { libc::dlsym(library, name.as_ptr()) };
    assert!(!symbol.is_null(), "{name:?}");
    symbol
}

/// Calls one of verbatim's unimplemented calls, which read no argument.
fn call_unimplemented(name: &CStr) -> isize {
    // SAFETY: see above.
    unsafe {
        transmute::<*mut c_void, extern "C" fn() -> isize>(symbol(libc::RTLD_DEFAULT, name))()
    }
}

fn lines(body: impl FnOnce()) -> Option<Vec<String>> {
    (!on_system()).then(|| Run::new().explanations(body))
}

fn with_inline(end: &End, size: u32) -> Result<(), Errno> {
    let mut init = end.init_attr();
    init.cap.max_inline_data = size;
    end.pd.qp(&mut init)?.destroy()
}

#[test]
fn names_and_rates_are_those_of_the_systems_library() {
    under_verbatim_only(|| {
        type Name = extern "C" fn(c_int) -> *const c_char;
        type Number = extern "C" fn(c_int) -> c_int;
        let path = format!("/usr/lib/{}-linux-gnu/libibverbs.so.1", env::consts::ARCH);
        // SAFETY: each function has the type given to it, and returns a static string or a number.
        unsafe {
            let system = libc::dlopen(CString::new(path).unwrap().as_ptr(), libc::RTLD_NOW);
            let both = |name| [libc::RTLD_DEFAULT, system].map(|library| symbol(library, name));
            assert_ne!(both(c"ibv_wc_status_str")[0], both(c"ibv_wc_status_str")[1]);
            for (name, last) in [
                (c"ibv_node_type_str", 30),
                (c"ibv_port_state_str", 30),
                (c"ibv_wc_status_str", 30),
                (c"ibv_event_type_str", IBV_EVENT_WQ_FATAL as c_int),
            ] {
                let [ours, theirs] = both(name).map(|it| transmute::<*mut c_void, Name>(it));
                for value in -2..=last {
                    assert_eq!(CStr::from_ptr(ours(value)), CStr::from_ptr(theirs(value)));
                }
            }
            for names in [
                [c"ibv_rate_to_mult", c"mult_to_ibv_rate"],
                [c"ibv_rate_to_mbps", c"mbps_to_ibv_rate"],
            ] {
                let [to, from] =
                    names.map(|name| both(name).map(|it| transmute::<*mut c_void, Number>(it)));
                for rate in -1..=IBV_RATE_1200_GBPS as c_int {
                    let number = to[1](rate);
                    assert_eq!((to[0](rate), from[0](number)), (number, from[1](number)));
                }
            }
        }
    });
}

#[test]
fn an_unimplemented_call_fails_in_its_own_convention() {
    under_verbatim_only(|| {
        let cases = [
            (c"ibv_query_ece", EOPNOTSUPP as isize),
            (c"ibv_import_pd", 0),
            (c"repoll_create", -1),
        ];
        for (name, failure) in cases {
            assert!(fs::metadata("").is_err() && errno() != EOPNOTSUPP);
            assert_eq!((call_unimplemented(name), errno()), (failure, EOPNOTSUPP));
        }
    });
}

#[test]
fn an_unsupported_feature_is_explained_only_if_the_program_then_fails() {
    let Some(lines) = lines(|| {
        for (name, status) in [(c"ibv_import_pd", 0), (c"ibv_import_mr", 1)] {
            // SAFETY: the child only makes the call and exits.
            unsafe {
                if libc::fork() == 0 {
                    call_unimplemented(name);
                    libc::exit(status);
                }
                let mut ended = 0;
                libc::wait(&mut ended);
                assert_eq!(std::process::ExitStatus::from_raw(ended).code(), Some(status));
            }
        }
    }) else {
        return;
    };
    assert!(matches!(&lines[..], [line] if line.contains("ibv_import_mr")), "{lines:?}");
}

#[test]
fn a_search_for_a_limit_is_quiet_even_if_it_ends_on_a_refusal() {
    let lines = lines(|| {
        let end = End::new(Setup::RC);
        let refused = (1..30).map(|power| 1 << power).find(|&it| with_inline(&end, it).is_err());
        assert!(with_inline(&end, refused.unwrap() / 4 * 3).is_err());
    });
    assert!(lines.iter().all(Vec::is_empty), "{lines:?}");
}

#[test]
fn a_program_that_exits_over_a_limit_is_told_the_limit() {
    let body = || assert_eq!(with_inline(&End::new(Setup::RC), 1 << 20), Err(EINVAL));
    let Some(lines) = lines(body) else { return };
    assert!(matches!(&lines[..], [line] if line.contains("cap.max_inline_data")), "{lines:?}");
}

#[test]
fn a_program_that_lingers_over_a_limit_is_told_too() {
    under_verbatim_only(|| {
        let log = tempfile::NamedTempFile::new().unwrap();
        rustix::stdio::dup2_stderr(log.as_file()).unwrap();
        assert!(Device::open().try_cq(i32::MAX, None, 0).is_err());
        eventually("the line", || fs::read_to_string(&log).unwrap().contains("ibv_create_cq: cqe"));
    });
}

#[test]
fn closing_the_device_frees_what_it_still_owns() {
    under_verbatim_only(|| {
        let threads = || fs::read_dir("/proc/self/task").unwrap().count();
        let before = (open_descriptors(), threads());
        let pair = Pair::rc();
        pair.deliver(1, 100);
        pair.a.device.channel();
        pair.a.device.destroy().unwrap();
        pair.b.device.destroy().unwrap();
        eventually("everything to go", || (open_descriptors(), threads()) == before);
    });
}

#[test]
fn destroying_null_or_destroying_twice_is_refused() {
    under_verbatim_only(|| {
        let pd = Device::open().pd().raw();
        // SAFETY: verbatim looks a pointer up before it destroys the object.
        let results = [pd, pd, ptr::null_mut()].map(|pd| unsafe { verbs().ibv_dealloc_pd(pd) });
        assert_eq!(results, [0, EINVAL, EINVAL]);
    });
}

#[test]
fn a_destroy_that_keeps_waiting_for_an_acknowledgement_says_so() {
    under_verbatim_only(|| {
        let log = tempfile::NamedTempFile::new().unwrap();
        rustix::stdio::dup2_stderr(log.as_file()).unwrap();
        let pair = Pair::rc();
        let channel = pair.a.device.channel();
        let cq = pair.a.device.try_cq(4, Some(&channel), 0).unwrap();
        let mut init = ibv_qp_init_attr { send_cq: cq.raw(), ..pair.a.init_attr() };
        let qp = pair.a.pd.qp(&mut init).unwrap();
        cq.arm();
        qp.advance_to(IBV_QPS_INIT, pair.a.attr_for(pair.b.address()));
        qp.set_state(IBV_QPS_ERR);
        qp.try_post(&[Work::send(1, &[])]).unwrap();
        let taken = within(PATIENCE, || channel.try_event().ok()).unwrap();
        qp.destroy().unwrap();
        let destroying = thread::spawn(move || cq.destroy());
        eventually("the line", || fs::read_to_string(&log).unwrap().contains("1 unacknowledged"));
        // SAFETY: the queue stays until this call.
        unsafe { verbs().ibv_ack_cq_events(taken, 1) };
        assert_eq!(destroying.join().unwrap(), Ok(()));
    });
}
