//! Fixtures for tests that use verbatim through its C interface, as any program does.
//!
//! A test wraps its body in [`under_verbatim`], which runs it in a process of its own. Nothing is
//! freed unless the test asks, so the device never sees a buffer vanish.
//!
//! These variables change how a whole suite runs:
//!
//! | Variable | Effect |
//! |---|---|
//! | `TESTKIT_OPTIONS` | More options for `verbatim run`, separated by spaces |
//! | `TESTKIT_NAMESPACE` | If set, each test gets a network namespace with only loopback |
//! | `TESTKIT_SYSTEM` | If set, tests use the system's libibverbs and its first device |
//! | `TESTKIT_GID` | The source GID index, 0 by default |

mod completion;
mod device;
mod handle;
mod memory;
mod pair;
mod process;
mod queue;
mod run;
mod system;
mod work;

pub use verbatim_sys::*;

pub use self::{
    completion::*, device::*, handle::*, memory::*, pair::*, process::*, queue::*, run::*,
    system::*, work::*,
};
