//! The stock pingpongs and perftests, in each condition that changes how bytes move.

use anyhow::Result;
use verbatim_lab::{Host, Place, Setup, User, cores, stock};

use crate::verbatim;

fn place() -> Result<Place> {
    verbatim()?.place_with_fast_clock()
}

fn all_pass(setup: Setup) -> Result<()> {
    stock::run_all(&stock::cases(), &setup, stock::AT_ONCE)
}

#[test]
fn stock_programs_pass_for_an_ordinary_user() -> Result<()> {
    all_pass(Setup::both(place()?))
}

#[test]
fn stock_programs_pass_with_cross_memory_calls_forbidden() -> Result<()> {
    all_pass(Setup::both(Place { no_cross_memory: true, ..place()? }))
}

#[test]
fn stock_programs_pass_between_two_users() -> Result<()> {
    let mut setup = Setup::both(place()?);
    setup.client.user = User::Other;
    all_pass(setup)
}

/// Both sides are process 1, so whoever trusted the peer's id would write into itself.
#[test]
fn stock_programs_pass_between_two_pid_namespaces() -> Result<()> {
    all_pass(Setup::both(Place { own_pid_namespace: true, ..place()? }))
}

#[test]
fn stock_programs_pass_on_one_core() -> Result<()> {
    all_pass(Setup::both(Place { core: cores()?.pop(), ..place()? }))
}

#[test]
fn the_pingpongs_pass_on_a_host_with_only_loopback() -> Result<()> {
    let setup = Setup::both(place()?.on(&Host::loopback_only()?));
    let mut cases = stock::cases();
    cases.retain(|case| case.line.contains("pingpong"));
    stock::run_all(&cases, &setup, stock::AT_ONCE)
}
