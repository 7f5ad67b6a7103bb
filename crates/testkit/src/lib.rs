//! Fixtures for tests that use verbatim through its C interface, as any program does.
//!
//! A test wraps its body in [`under_verbatim`], which runs it in a process of its own. Nothing is
//! freed unless the test asks, so the device never sees a buffer vanish.
//!
//! `docs/testing.md` lists the variables that change how a whole suite runs.

mod cm;
mod completion;
mod device;
mod extended;
mod handle;
mod memory;
mod pair;
mod process;
mod queue;
mod run;
mod system;
mod threads;
mod work;

pub use verbatim_sys::*;

pub use self::{
    cm::*, completion::*, device::*, extended::*, handle::*, memory::*, pair::*, process::*,
    queue::*, run::*, system::*, threads::*, work::*,
};
