//! Decides when a refusal is explained. Libraries provoke some on purpose, to learn what the device
//! offers, and those must stay quiet.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::mem::{MaybeUninit, discriminant, replace, take};
use std::sync::Once;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use verbatim_device::{QpCapacity, Refusal, record};

use crate::process::{REPORTER, state};

/// How long a program has to try again with less before it is told about a limit.
const GRACE: Duration = Duration::from_millis(250);

/// More refusals to destroy than this are a leak, not an untidy end.
const IN_USE_QUIETLY: u32 = 8;

/// Lines that may never need printing. Each is dropped if its call then succeeds.
#[derive(Default)]
pub struct Withheld {
    /// By call and field, with the time when each is due.
    over_limit: BTreeMap<(&'static str, &'static str), (Refusal, Instant)>,
    timer_runs: bool,
    /// The last optional feature that was tried. It matters only if the program fails.
    unsupported: Option<(&'static str, Refusal)>,
    /// The first refusal to destroy something in use. Stock programs such as fio and qperf end that
    /// way and never look, so this too matters only if the program fails, or if it keeps happening.
    in_use: Option<(&'static str, Refusal)>,
    in_use_count: u32,
    search: Search,
}

impl Withheld {
    pub fn leave_to_parent(&mut self) {
        *self = Self::default();
    }
}

/// Recognises a search for a limit: queue pairs made ever larger, and none put to use. Such a
/// search may well end on a refusal.
#[derive(Default)]
struct Search {
    last: Option<QpCapacity>,
    /// The one field in which the last queue pair exceeded the one before.
    growing: Option<&'static str>,
}

impl Search {
    fn note(&mut self, asked: &QpCapacity) {
        let fields = |it: &QpCapacity| {
            [
                ("cap.max_send_wr", it.max_send_wr),
                ("cap.max_recv_wr", it.max_recv_wr),
                ("cap.max_send_sge", it.max_send_sge),
                ("cap.max_recv_sge", it.max_recv_sge),
                ("cap.max_inline_data", it.max_inline_data),
            ]
        };
        self.growing = self.last.replace(*asked).and_then(|before| {
            let mut pairs = fields(&before).into_iter().zip(fields(asked));
            pairs.find(|(before, now)| now.1 > before.1).map(|(_, now)| now.0)
        });
    }
}

pub fn qp_created(asked: &QpCapacity) {
    state().withheld.search.note(asked);
}

pub fn qp_used() {
    state().withheld.search = Search::default();
}

pub fn succeeded(call: &'static str) {
    let withheld = &mut state().withheld;
    withheld.over_limit.retain(|(refused, _), _| *refused != call);
    withheld.unsupported.take_if(|(refused, _)| *refused == call);
}

/// `creates` says that the call makes an object.
pub fn refused(call: &'static str, refusal: Refusal, creates: bool) {
    match refusal {
        Refusal::Quiet { .. } => {}
        // Tables are scanned by asking until there is no answer.
        Refusal::OutOfRange { field: "index", .. } => {}
        Refusal::EmptyGid { .. } if call == "ibv_query_gid_ex" => {}
        Refusal::OverLimit { field, .. } | Refusal::TooMany { objects: field, .. } if creates => {
            hold(call, field, refusal);
        }
        // Nobody posts a request just to see whether it is supported.
        Refusal::Unsupported { .. } if call != "ibv_post_send" => {
            watch_exit();
            state().withheld.unsupported = Some((call, refusal));
        }
        Refusal::InUse { .. } => hold_in_use(call, refusal),
        _ => say(call, &refusal),
    }
}

fn say(call: &'static str, refusal: &Refusal) {
    let field = match refusal {
        Refusal::OverLimit { field, .. }
        | Refusal::OutOfRange { field, .. }
        | Refusal::Unknown { field, .. }
        | Refusal::Missing { field } => field,
        _ => "",
    };
    let (topic, message) =
        ((call, discriminant(refusal), field), format_args!("{call}: {refusal}"));
    REPORTER.say(topic, message);
    record::refusal(call, topic, message);
}

fn hold_in_use(call: &'static str, refusal: Refusal) {
    watch_exit();
    let mut state = state();
    state.withheld.in_use_count = state.withheld.in_use_count.saturating_add(1);
    if state.withheld.in_use_count > IN_USE_QUIETLY {
        drop(state);
        return say(call, &refusal);
    }
    state.withheld.in_use.get_or_insert((call, refusal.clone()));
    drop(state);
    record::refusal(call, (call, discriminant(&refusal), ""), format_args!("{call}: {refusal}"));
}

fn hold(call: &'static str, field: &'static str, refusal: Refusal) {
    watch_exit();
    let mut state = state();
    let withheld = &mut state.withheld;
    if withheld.search.growing == Some(field) {
        return;
    }
    withheld.over_limit.entry((call, field)).or_insert((refusal, Instant::now() + GRACE));
    let timer_ran = replace(&mut withheld.timer_runs, true);
    drop(state);
    if !timer_ran && !start_timer() {
        say_due(Instant::now() + GRACE);
    }
}

/// Prints the lines that are due by `time`, and tells when the next is.
fn say_due(time: Instant) -> Option<Instant> {
    let mut state = state();
    let withheld = &mut state.withheld;
    let (due, later): (BTreeMap<_, _>, _) =
        take(&mut withheld.over_limit).into_iter().partition(|(_, (_, due))| *due <= time);
    let next = later.values().map(|(_, due)| *due).min();
    (withheld.over_limit, withheld.timer_runs) = (later, next.is_some());
    drop(state);
    due.iter().for_each(|((call, _), (refusal, _))| say(call, refusal));
    next
}

/// A program that neither exits nor calls again is told by a short-lived thread.
fn start_timer() -> bool {
    let tell = || {
        while let Some(next) = say_due(Instant::now()) {
            thread::sleep(next.saturating_duration_since(Instant::now()));
        }
    };
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read. The thread inherits the full mask, so it takes
    // none of the program's signals.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let started = thread::Builder::new().name("verbatim-say".into()).spawn(tell).is_ok();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        started
    }
}

fn watch_exit() {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn at_exit(status: c_int, _: *mut c_void) {
        say_due(Instant::now() + GRACE);
        let unsupported = state().withheld.unsupported.take();
        if let Some((call, refusal)) = unsupported.filter(|_| status != 0) {
            say(call, &refusal);
        }
        let in_use = state().withheld.in_use.take();
        if let Some((call, refusal)) = in_use.filter(|_| status != 0) {
            REPORTER.say(call, format_args!("{call}: {refusal}"));
        }
    }
    static WATCHING: Once = Once::new();
    // SAFETY: the handler is a function of this library, which is never unloaded.
    WATCHING.call_once(|| unsafe {
        on_exit(at_exit, ptr::null_mut());
    });
}
