//! Real programs, run by an unprivileged user under the real `verbatim`.

mod bench;
mod cards;
mod devices;
mod infiniband;
mod middleware;
mod pairs;
mod rdma_core;
mod view;

use verbatim_lab::Verbatim;

fn verbatim() -> anyhow::Result<Verbatim> {
    Verbatim::stage(env!("CARGO_BIN_EXE_verbatim"))
}
