//! The verbs, as Rust objects.
//!
//! Objects with events take a `tag`, a number of the caller's choice that their events carry.
//! `check_unused` gives the refusal with which C's destroy calls protect an object in use; in Rust
//! a dropped object simply lives on until its users are gone.

mod completion;
mod context;
mod device;
mod domain;
mod memory;
mod queue_pair;
mod shared_receive;
mod xrc;

pub use completion::{CompletionChannel, CompletionQueue};
pub use context::{Context, DeviceEvent};
pub use device::Device;
pub use domain::{AddressHandle, MemoryRegion, ProtectionDomain};
pub use memory::{DeviceMemory, MemoryWindow, Prefetch};
pub use queue_pair::{QpOptions, QueuePair};
pub use shared_receive::SharedReceiveQueue;
pub use xrc::{XrcDomain, XrcOpening, XrcQueue, XrcTarget};
