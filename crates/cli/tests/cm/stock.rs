//! The distribution's programs, run by an ordinary user in a private network.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Result, ensure};
use verbatim_lab::cm::{cmtime, pair};
use verbatim_lab::stock::perftest_rows;
use verbatim_lab::{Host, Outcome, PATIENCE, Pair, Place, Setup, Verbatim, words};

/// Both sides on one new host, which has an address besides loopback.
fn setup() -> Result<(Setup, Host)> {
    let host = Host::alone(1500)?;
    let place = Verbatim::stage(env!("CARGO_BIN_EXE_verbatim"))?.place();
    Ok((Setup::both(place).between(&host, &host), host))
}

/// Runs a pair on each of the host's addresses, and checks what it printed.
fn on_every_address(pair: Pair, passed: impl Fn(&Outcome) -> bool) -> Result<()> {
    let (setup, host) = setup()?;
    let loopback: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    for address in loopback.into_iter().chain([host.ipv4().into(), host.ipv6().into()]) {
        let outcome = pair.run(&Setup { address, ..setup.clone() })?;
        let complaint =
            outcome.server.mentions("verbatim:") || outcome.client.mentions("verbatim:");
        ensure!(passed(&outcome) && !complaint, "on {address}:\n{outcome}");
    }
    Ok(())
}

#[test]
fn rping_verifies_its_data() -> Result<()> {
    let common = "-a {server} -p {port} -C 5 -S 5000 -V -v";
    let pair = pair(&format!("rping -s {common}"), &format!("rping -c {common}"));
    on_every_address(pair, |outcome| outcome.client.mentions("rdma-ping-4:"))
}

#[test]
fn rping_works_with_queue_pairs_of_its_own() -> Result<()> {
    let common = "-a {server} -p {port} -C 2 -V -v -q";
    let pair = pair(&format!("rping -s {common}"), &format!("rping -c {common}"));
    on_every_address(pair, |outcome| outcome.client.mentions("rdma-ping-1:"))
}

#[test]
fn a_persistent_rping_serves_one_client_after_another() -> Result<()> {
    let (Setup { server: place, .. }, host) = setup()?;
    let mut server = place.start(&words("rping -s -P -a :: -p 7174"))?;
    server.wait_until("rping to listen", |server| server.listens_for_connections(7174))?;
    for address in ["127.0.0.1".into(), "::1".into(), host.ipv4().to_string()] {
        let client = place.run(&format!("rping -c -a {address} -p 7174 -C 3 -V -v"))?;
        ensure!(client.mentions("rdma-ping-2:"), "{client}");
    }
    ensure!(server.status()?.is_none(), "{}", server.output()?);
    Ok(())
}

#[test]
fn rdma_client_talks_to_rdma_server() -> Result<()> {
    let pair = pair("rdma_server -s {server} -p {port}", "rdma_client -s {server} -p {port}");
    on_every_address(pair, |outcome| outcome.client.mentions("end 0"))
}

#[test]
fn ucmatose_transfers_over_many_connections_and_migrates() -> Result<()> {
    let common = "-p {port} -c 20 -t 96 -a 14 -m -f name";
    let server = format!("ucmatose -b {{server}} {common}");
    let pair = pair(&server, &format!("ucmatose -s {{server}} {common}"));
    on_every_address(pair, |outcome| outcome.client.mentions("return status 0"))
}

#[test]
fn udaddy_exchanges_datagrams() -> Result<()> {
    let mut pair = pair("udaddy -b {server} -c 3 -f name", "udaddy -s {server} -c 3 -f name");
    pair.ready = |server, _| server.listens_for_connections(7174);
    on_every_address(pair, |outcome| outcome.client.mentions("data transfers complete"))
}

#[test]
fn mckey_reaches_two_receivers() -> Result<()> {
    let (Setup { server: place, .. }, host) = setup()?;
    let start = |place: &Place, line: String| -> Result<_> {
        let mut program = place.start(&words(&format!("stdbuf -oL mckey {line}")))?;
        program.wait_for_text("joined dgid")?;
        Ok(program)
    };
    let mut programs = Vec::new();
    let (ipv4, ipv6) = (host.ipv4(), host.ipv6());
    for group in
        ["239.0.0.1 -b 127.0.0.1", &format!("239.0.0.2 -b {ipv4}"), &format!("ff0e::1 -b {ipv6}")]
    {
        for role in ["", "", "-s -o"] {
            programs.push(start(&place, format!("-m {group} {role}"))?);
        }
    }
    for program in programs {
        let output = program.finish(PATIENCE)?.success()?;
        ensure!(output.mentions("data transfers complete"), "{output}");
    }
    Ok(())
}

#[test]
fn perftest_connects_through_the_manager() -> Result<()> {
    let (setup, _host) = setup()?;
    for (line, address) in [
        ("ib_send_bw -n 50 -q 2", setup.address),
        ("ib_send_bw -n 50 -c UD -s 256", setup.address),
        ("ib_write_bw -n 50", Ipv4Addr::LOCALHOST.into()),
        ("ib_read_lat -n 10", setup.address),
        ("ib_atomic_bw -n 50", setup.address),
    ] {
        let line = format!("{line} -R -F -p {{port}}");
        let pair = pair(&line, &format!("{line} {{server}}"));
        let outcome = pair.run(&Setup { address, ..setup.clone() })?;
        ensure!(perftest_rows(&outcome.client.stdout).len() == 1, "{outcome}");
    }
    Ok(())
}

#[test]
fn cmtime_makes_ten_thousand_connections_with_1024_descriptors() -> Result<()> {
    cmtime(&setup()?.0, 10_000).map(drop)
}
