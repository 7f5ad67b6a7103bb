//! RoCEv2 between private networks, and captures of it.

mod capture;
mod headers;
mod hosts;
mod peer;
mod ports;
mod sharing;
mod untrusted;

use anyhow::{Result, ensure};
use verbatim_lab::{Lan, Outcome, Pair, Place, Running, Setup, Verbatim, cm, words};

fn verbatim() -> Result<Verbatim> {
    Verbatim::stage(env!("CARGO_BIN_EXE_verbatim"))
}

/// Two hosts, with the server on the first.
fn two_hosts(mtu: u32) -> Result<(Lan, Setup)> {
    let lan = Lan::new(2, mtu)?;
    let setup =
        Setup::both(verbatim()?.place_with_fast_clock()?).between(&lan.hosts[0], &lan.hosts[1]);
    Ok((lan, setup))
}

/// Three rounds of send, read and write, each of 5,000 checked bytes.
fn rping() -> Pair {
    let common = "-a {server} -p {port} -C 3 -S 5000 -V";
    cm::pair(&format!("rping -s {common}"), &format!("rping -c {common}"))
}

fn rping_server(place: &Place, address: impl std::fmt::Display, port: u16) -> Result<Running> {
    let mut server = place.start(&words(&format!("rping -s -P -a {address} -p {port}")))?;
    server.wait_until("rping to listen", |server| server.listens_for_connections(port))?;
    Ok(server)
}

fn without_complaint(outcome: Outcome) -> Result<Outcome> {
    ensure!(!outcome.to_string().contains("verbatim: "), "{outcome}");
    Ok(outcome)
}
