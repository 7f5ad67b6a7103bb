//! Rare turns that a run took. They are seen from outside, so the protocol carries no code for them.

use std::collections::BTreeSet;

macro_rules! marks {
    ($($name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Mark { $($name),* }

        impl Mark {
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

marks! {
    LinkFull, QueueOverflow, Train, DirectCopy, GrantRevoked, CongestionNotified,
    SequenceNak, ReceiverNotReady, RepeatedRequest, RepeatedRead, RepeatedAtomic, PsnWrapped,
    RetryExceeded, RnrRetryExceeded, RequestRefused, SendQueueError, SendQueueDrained,
    SrqLimitReached, UnreliableMessageCut,
    DoorbellLost, InterruptLost, CompletionLost, DataBeforeRtu, ConnectionRejected,
    ConnectionTimedOut, DestroyedWhileConnecting, TimeWaitLeft,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Marks(BTreeSet<Mark>);

impl Marks {
    pub fn note(&mut self, mark: Mark) {
        self.0.insert(mark);
    }

    pub fn iter(&self) -> impl Iterator<Item = Mark> {
        self.0.iter().copied()
    }
}
