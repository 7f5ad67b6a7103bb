//! iWARP: MPA (RFC 5044, 6581), DDP (RFC 5041) and RDMAP (RFC 5040, 7306).

mod frame;
mod segment;
mod setup;
mod terminate;

pub use frame::{FRAME_OVERHEAD, Frame, Framing};
pub use segment::{AtomicRequest, AtomicResponse, Queue, Rdmap, ReadRequest, Segment};
pub use setup::{Depths, PRIVATE_DATA_MOST, Ready, Setup, SetupKind};
pub use terminate::{Fault, Terminate};
