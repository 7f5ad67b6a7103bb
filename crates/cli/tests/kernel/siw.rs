//! Stock programs against Linux's siw, which is the server and then the client. One boot serves all.

use anyhow::{Context, Result};
use verbatim_lab::iwarp::{perftest, rdma_client, rping};
use verbatim_lab::{Guest, Lan, Place, Setup, Verbatim, words};

/// With siw as the server, then as the client.
fn setups(guest: &Guest, ours: &Place, options: &str) -> [Setup; 2] {
    let ours = Place {
        options: words(&format!("--transport iwarp --name siw0 {options}")),
        ..ours.clone()
    };
    let linux = Place { environment: ours.environment.clone(), ..guest.place() };
    [
        Setup { server: linux.clone(), client: ours.clone(), address: Guest::SIW_IPV4.into() },
        Setup { server: ours, client: linux, address: [198, 51, 100, 1].into() },
    ]
}

fn programs_pass(setups: &[Setup; 2]) -> Result<()> {
    let run = |setup| {
        rping("-S 9001").run(setup)?;
        rdma_client().run(setup)?;
        // Unless told, perftest goes by the first device, rxe0, and leaves out iWARP's flow control.
        ["ib_send_bw", "ib_write_bw", "ib_read_bw -b"].iter().try_for_each(|program| {
            perftest(&format!("{program} -d siw0 -N -n 20 -s 30001")).run(setup)
        })
    };
    std::thread::scope(|scope| {
        let as_client = scope.spawn(|| run(&setups[1]).context("with siw as the client"));
        run(&setups[0]).context("with siw as the server").and(as_client.join().unwrap())
    })
}

#[test]
fn stock_programs_work_with_siw_as_server_and_as_client() -> Result<()> {
    let lan = Lan::new(1, 1500)?;
    let guest = Guest::boot(&lan, 1500)?;
    // siw fails a send if the peer has answered and closed before the emulated processor is back from
    // sending it. Losing each connection's first FINs gives it time.
    let first_few = "meter closes { tcp sport . tcp dport limit rate 1/hour burst 3 packets }";
    lan.drop_if(&format!("ip saddr 198.51.100.1 tcp flags fin {first_few}"))?;
    let staged = Verbatim::stage(env!("CARGO_BIN_EXE_verbatim"))?;
    let ours = staged.place_with_fast_clock()?.on(&lan.hosts[0]);
    programs_pass(&setups(&guest, &ours, "")).context("without CRCs")?;
    // Told no read depths, siw posts no reads, so this is no place for rping.
    rdma_client().run(&setups(&guest, &ours, "--mpa-revision 1")[0])?;

    // CRCs are used if either end asks.
    rping("").run(&setups(&guest, &ours, "--mpa-crc")[0]).context("when verbatim asks for CRCs")?;
    guest.turn_on_siw_crcs()?;
    rping("").run(&setups(&guest, &ours, "")[1]).context("when siw asks for CRCs")?;
    programs_pass(&setups(&guest, &ours, "--mpa-crc")).context("with CRCs")
}
