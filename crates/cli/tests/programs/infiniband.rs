//! Stock programs on an InfiniBand port, where they need no GID.

use anyhow::{Result, ensure};
use verbatim_lab::{Host, Place, Setup, stock, words};

use crate::verbatim;

fn place() -> Result<Place> {
    Ok(Place { options: words("--transport ib --ports 2"), ..verbatim()?.place_with_fast_clock()? })
}

#[test]
fn ibstat_shows_each_port_with_its_lid() -> Result<()> {
    let output = place()?.run("ibstat vb0 2")?;
    for phrase in ["State: Active", "Base lid: 2", "0x027662fffe000002", "Link layer: InfiniBand"] {
        ensure!(output.mentions(phrase), "no {phrase:?} in {output}");
    }
    Ok(())
}

#[test]
fn stock_programs_pass_with_lids_alone_and_through_the_connection_manager() -> Result<()> {
    let lines = [
        "ibv_rc_pingpong -c -n 40 -e",
        "ibv_uc_pingpong -c -n 40 -e",
        "ibv_ud_pingpong -c -n 40 -e -i 2",
        "ibv_rc_pingpong -c -n 40 -e -g 0",
        "ib_write_bw -F -n 200",
        "ib_send_lat -F -n 20 -c UD",
    ];
    let cases = lines.map(|line| stock::Case { line: line.into() });
    let setup = Setup::both(place()?.on(&Host::loopback_only()?));
    stock::run_all(&cases, &setup, stock::AT_ONCE)?;
    verbatim_lab::cm::cmtime(&setup, 20).map(drop)
}
