//! What a program sees through libibverbs on one host.
//!
//! Tests marked `under_verbatim` also pass on Linux's rxe. The others need something that only
//! verbatim offers, or follow the man pages and hardware and say what rxe does instead.

mod batches;
mod blocking;
mod channels;
mod completion_queues;
mod datagrams;
mod descriptors;
mod errors;
mod explanations;
mod fork;
mod lifetimes;
mod paging;
mod posting;
mod processes;
mod protection;
mod queries;
mod random_traffic;
mod regions;
mod retries;
mod shared_receives;
mod special_memory;
mod states;
mod status;
mod stopped_copier;
mod strictness;
mod subnet;
mod table;
mod threads;
mod transfers;
mod windows;
mod xrc;
