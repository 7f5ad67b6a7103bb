//! The distribution's programs, run by an ordinary user in a private network.

use std::net::Ipv6Addr;

use anyhow::{Result, ensure};
use verbatim_lab::iwarp::{perftest, rdma_client, rping};
use verbatim_lab::{Host, Place, Setup, User, Verbatim, words};

pub fn setup(options: &str) -> Result<Setup> {
    let host = Host::alone(1500)?;
    let place = Verbatim::stage(env!("CARGO_BIN_EXE_verbatim"))?.place_with_fast_clock()?;
    let options = words(&format!("--transport iwarp {options}"));
    Ok(Setup::both(Place { options, ..place }).between(&host, &host))
}

fn programs_pass(options: &str) -> Result<()> {
    let setup = setup(options)?;
    rping("-S 65000").run(&setup)?;
    rping("-q").run(&Setup { address: Ipv6Addr::LOCALHOST.into(), ..setup.clone() })?;
    rdma_client().run(&setup)?;
    [
        "ib_send_bw -N -n 200 -s 100001",
        "ib_write_bw -N -n 200 -s 100001 -q 2",
        "ib_read_bw -N -n 200 -s 100001 -b",
        "ib_read_bw -N -n 5 -s 20000000",
        "ib_atomic_bw -N -n 200",
        "ib_send_lat -n 10 -e",
        "ib_write_lat -n 10",
        "ib_read_lat -n 10",
    ]
    .iter()
    .try_for_each(|line| perftest(line).run(&setup))
}

#[test]
fn stock_programs_pass_over_shared_memory() -> Result<()> {
    programs_pass("")
}

#[test]
fn stock_programs_pass_over_tcp() -> Result<()> {
    programs_pass("--wire")
}

#[test]
fn rping_passes_with_crcs_and_with_revision_1() -> Result<()> {
    for options in ["--wire --mpa-crc", "--wire --mpa-revision 1", "--mpa-revision 1"] {
        rping("-S 5001").run(&setup(options)?)?;
    }
    Ok(())
}

#[test]
fn the_device_looks_like_an_iwarp_card() -> Result<()> {
    let place = setup("")?.server;
    let info = place.run("ibv_devinfo -v")?;
    let words: Vec<_> = info.stdout.split_whitespace().collect();
    let has = |pair: [&str; 2]| words.windows(2).any(|it| it == pair);
    ensure!(has(["transport:", "iWARP"]) && has(["gid_tbl_len:", "1"]), "{info}");
    let link = place.run(&format!("ip -brief link show {}", Host::INTERFACE))?;
    let mac = link.stdout.split_whitespace().nth(2).unwrap_or_default().replace(':', "");
    let gid = place.run("cat /sys/class/infiniband/vb0/ports/1/gids/0")?;
    ensure!(gid.stdout.trim().replace(':', "") == format!("{mac:0<32}"), "{gid}{link}");
    Ok(())
}

#[test]
fn an_x722_is_an_iwarp_card_with_no_shared_receive_queues() -> Result<()> {
    let place = Place { options: words("--like x722"), ..setup("")?.server };
    let info = words(&place.run("ibv_devinfo -v")?.stdout).join(" ");
    ensure!(info.contains("transport: iWARP") && info.contains("max_srq: 0"), "{info}");
    rping("").run(&Setup::both(place))
}

#[test]
fn status_shows_a_connection_and_its_link() -> Result<()> {
    for (options, link) in [("", r#""link":"local""#), ("--wire", r#""link":"tcp""#)] {
        let place = setup(options)?.server;
        let mut server = place.start(&words("rping -s -a 127.0.0.1 -p 7174"))?;
        server.wait_until("rping to listen", |it| it.listens_for_connections(7174))?;
        let mut client = place.start(&words("stdbuf -oL rping -c -a 127.0.0.1 -p 7174 -v"))?;
        client.wait_for_text("rdma-ping-1:")?;
        let status = place.run(&format!(
            "{} status --json",
            place.verbatim.as_ref().unwrap().program().display()
        ))?;
        ensure!(
            [link, "127.0.0.1:7174"].iter().all(|it| status.stdout.replace(' ', "").contains(it)),
            "{status}"
        );
    }
    Ok(())
}

#[test]
fn wireshark_reads_a_capture_that_both_ends_share() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("iwarp.pcapng").display().to_string();
    let mut setup = setup(&format!("--mpa-crc --capture {file}"))?;
    (setup.server.user, setup.client.user) = (User::Owner, User::Owner);
    rping("").run(&setup)?;
    let tshark =
        format!("tshark -n --disable-protocol rpcordma -o ip.check_checksum:TRUE -V -r {file}");
    let report = Place { user: User::Owner, ..Place::default() }.run(&tshark)?;
    let counts = ["OpCode: Read Request", "OpCode: Send", "Good CRC32", "Bad CRC32", "incorrect"]
        .map(|text| report.stdout.matches(text).count());
    // Seven messages in each of three rounds, and the one that says "ready".
    ensure!(counts == [3, 12, 22, 0, 0], "{counts:?}\n{report}");
    Ok(())
}
