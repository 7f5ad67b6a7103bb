//! What running programs tell the command line: answers on a control channel, and a report file.
//!
//! Each process with a progress thread listens on an abstract socket. It greets a caller of its own
//! user, reads one [`Request`] as a line of JSON, writes one [`Response`], and hangs up.
#![forbid(unsafe_code)]

mod client;
mod message;
pub mod report;
pub mod status;

pub use client::{AskError, Endpoint, PATIENCE};
pub use message::{GREETING, REQUEST_MOST, Request, Response, socket_name};
