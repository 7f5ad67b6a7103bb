//! The checkers. Each watches one promise, and knows nothing of the workload that feeds it.

mod bounds;
mod ledger;

use verbatim_proto::{Adapter, CqId, PdId, Refusal, cm};

pub use self::bounds::Bounds;
pub use self::ledger::Ledger;

/// The promises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// Completions and messages come in the order of posting.
    Order,
    /// What arrives is what was sent.
    Data,
    /// A request runs once and completes once.
    Once,
    /// No byte is touched outside what was granted.
    Bounds,
    /// Every error has a cause, and every bad request an error.
    Status,
    /// Nothing is left once everything is destroyed.
    Leaks,
    /// Work finishes once the network heals.
    Progress,
    /// The code under test does not panic.
    Panic,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the {check:?} check failed: {detail}")]
pub struct Violation {
    pub check: Check,
    pub detail: String,
}

pub type Verdict<T = ()> = Result<T, Violation>;

/// Workloads make only calls that are right.
impl From<Refusal> for Violation {
    fn from(refusal: Refusal) -> Self {
        Self { check: Check::Status, detail: format!("a correct call was refused: {refusal}") }
    }
}

impl From<cm::Error> for Violation {
    fn from(error: cm::Error) -> Self {
        Refusal::from(error).into()
    }
}

/// Returns a [`Violation`] of `Check::$check` unless the condition holds.
#[macro_export]
macro_rules! require {
    ($check:ident, $condition:expr, $($detail:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            let check = $crate::check::Check::$check;
            return Err($crate::check::Violation { check, detail: format!($($detail)+) });
        }
    };
}

/// Turns a panic in `run` into a violation. The panic's message has gone to stderr by then.
pub fn without_panic(run: impl FnOnce() -> Verdict) -> Verdict {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(run))
        .unwrap_or_else(|_| Err(Violation { check: Check::Panic, detail: "see above".into() }))
}

pub fn same_data(what: &str, expected: &[u8], actual: &[u8]) -> Verdict {
    require!(
        Data,
        expected == actual,
        "{what} has {} bytes for {}, and differs from byte {}",
        actual.len(),
        expected.len(),
        expected.iter().zip(actual).take_while(|(left, right)| left == right).count()
    );
    Ok(())
}

/// Destroys a program's last objects, which nothing may use by now.
pub fn nothing_is_left(adapter: &mut Adapter, pd: PdId, cq: CqId) -> Verdict {
    let destroyed = adapter.destroy_cq(cq).and_then(|()| adapter.destroy_pd(pd));
    require!(Leaks, destroyed.is_ok(), "{destroyed:?}");
    let deadline = adapter.deadline();
    require!(Leaks, deadline.is_none(), "a timer is still set, for {deadline:?}");
    require!(Leaks, !adapter.has_output(), "something still waits to be sent");
    Ok(())
}
