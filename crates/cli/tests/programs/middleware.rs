//! The libraries and tools that people build on verbs, given nothing but their choice of transport.

use anyhow::{Result, ensure};
use verbatim_lab::{
    Host, Lan, Output, PATIENCE, Pair, Place, Port, Running, Setup, mpi, ucx, words,
};

use crate::verbatim;

/// A host with an interface besides loopback, which libfabric and DAPL insist on.
fn one_host(options: &str) -> Result<Setup> {
    let (host, place) =
        (Host::alone(1500)?, Place { options: words(options), ..verbatim()?.place() });
    Ok(Setup::both(place).between(&host, &host))
}

/// Checks that a program printed `phrase`, and that neither verbatim nor UCX complained.
fn check(output: &Output, phrase: &str) -> Result<()> {
    // These programs do both of these things, and verbatim tells of them whoever does.
    let notices = ["above the locked-memory limit", "was unmapped while registered"];
    let lines = output.stdout.lines().chain(output.stderr.lines());
    let mut lines = lines.filter(|line| !notices.iter().any(|notice| line.contains(notice)));
    let is_quiet =
        !lines.any(|line| ["verbatim:", "WARN", "ERROR"].iter().any(|mark| line.contains(mark)));
    ensure!(
        output.mentions(phrase) && is_quiet,
        "expected {phrase:?} and no complaint from\n{output}"
    );
    Ok(())
}

fn received(place: &Place) -> Result<u64> {
    let read = place.run("cat /sys/class/infiniband/vb0/ports/1/counters/port_rcv_data")?;
    Ok(4 * read.stdout.trim().parse::<u64>()?)
}

/// Runs a pair, and checks that `least` bytes went through the device and not around it.
fn run(pair: &Pair, setup: &Setup, phrase: &str, least: u64) -> Result<Output> {
    let before = received(&setup.server)?;
    let outcome = pair.run(setup)?;
    check(&outcome.server, "")?;
    check(&outcome.client, phrase)?;
    let moved = received(&setup.server)? - before;
    ensure!(moved >= least, "only {moved} bytes went through the device\n{outcome}");
    Ok(outcome.client)
}

fn ucx_perftest_passes(program: &str, setup: &Setup) -> Result<()> {
    for (transports, test) in [
        ("rc_verbs,ud_verbs", "tag_bw"),
        ("rc_verbs,ud_verbs", "ucp_put_bw"),
        ("ud_verbs", "tag_bw"),
    ] {
        let line = format!("env UCX_TLS={transports} {program} -t {test} -s 65536 -n 50 -w 5");
        run(&Pair::symmetric(words(&line)), setup, "Final:", 50 << 16)?;
    }
    Ok(())
}

#[test]
fn debians_ucx_runs_over_rc_and_ud_on_both_link_layers() -> Result<()> {
    ucx_perftest_passes("ucx_perftest", &one_host("")?)?;
    ucx_perftest_passes("ucx_perftest", &one_host("--transport ib")?)
}

#[test]
fn conda_forges_ucx_runs_over_rc_and_ud() -> Result<()> {
    let staged = verbatim()?;
    let prefix = staged.add_folder(&ucx::prefix()?)?;
    // On any card but Mellanox's, a strong fence reads with a key that UCX itself calls invalid.
    let program = format!("UCX_FENCE_MODE=weak {}/bin/ucx_perftest", prefix.display());
    ucx_perftest_passes(&program, &one_host("")?)
}

#[test]
fn libfabric_checks_its_data_over_every_kind_of_endpoint() -> Result<()> {
    let setup = one_host("")?;
    for (kind, size) in [("msg", 65536), ("rdm", 65536), ("dgram", 512)] {
        let both = format!("fi_pingpong -p verbs -e {kind} -c -I 10 -S {size}");
        let (server, client) =
            (format!("{both} -B {{port}}"), format!("{both} -P {{port}} {{server}}"));
        let (before, port) = (received(&setup.server)?, Port::claim()?);
        let [server, client] = Pair::new(words(&server), words(&client)).start(&setup, &port)?;
        let sides = [client.finish(PATIENCE)?, server.finish(PATIENCE)?];
        for side in &sides {
            check(side, "=10")?;
            // After its report each side says goodbye, and closes without waiting for the other's.
            let came_late = side.mentions("Work Request Flushed") || side.mentions("transmit()");
            ensure!(side.succeeded() || came_late, "{side}");
        }
        ensure!(sides.iter().any(Output::succeeded), "{}{}", sides[0], sides[1]);
        ensure!(received(&setup.server)? - before >= 20 * size, "it went around the device");
    }
    Ok(())
}

fn check_ranks(output: Output, place: &Place) -> Result<()> {
    let output = output.success()?;
    (0..3).try_for_each(|rank| check(&output, &format!("rank {rank} of 3 is right")))?;
    ensure!(received(place)? > 1 << 20, "the job went around the device");
    Ok(())
}

#[test]
fn open_mpi_moves_the_right_data_on_one_host() -> Result<()> {
    let (staged, place) = (verbatim()?, one_host("")?.server);
    let line = mpi::line(&staged, "-np 3 --oversubscribe", mpi::OVER_VERBS, "")?;
    check_ranks(place.start(&line)?.finish(2 * PATIENCE)?, &place)
}

#[test]
fn open_mpi_moves_the_right_data_between_three_hosts() -> Result<()> {
    let (place, lan) = (verbatim()?.place(), Lan::new(3, 1500)?);
    check_ranks(mpi::across(&place, &lan.hosts)?, &place.on(&lan.hosts[2]))
}

#[test]
fn fio_writes_reads_and_sends() -> Result<()> {
    let setup = one_host("")?;
    let both = "fio --name=job --ioengine=rdma --port={port} --bs=64k --size=2m";
    for verb in ["write", "read", "send"] {
        // Only a send reaches the server's own buffers, where it can verify them.
        let verify = if verb == "send" { "--verify=crc32c --verify_state_save=0" } else { "" };
        // fio has no flow control and allows no RNR retry, so its server needs a receive for each send.
        let server = format!("{both} {verify} --iodepth=32 --rw=read");
        let client = format!(
            "{both} {verify} --iodepth=4 --rw=write --do_verify=0 --hostname={{server}} --verb={verb}"
        );
        let ready = Running::listens_for_connections;
        run(
            &Pair { ready, ..Pair::new(words(&server), words(&client)) },
            &setup,
            "err= 0",
            2 << 20,
        )?;
    }
    Ok(())
}

/// Runs each of `clients` against one server that never ends by itself.
fn serve(
    setup: &Setup,
    server: &str,
    clients: &[(String, &str)],
    ready: fn(&Running, u16) -> bool,
) -> Result<()> {
    let port = Port::claim()?;
    let fill = |line: &str| {
        line.replace("{port}", &port.number.to_string())
            .replace("{server}", &setup.address.to_string())
    };
    let mut server = setup.server.start(&words(&fill(server)))?;
    server.wait_until("the server to listen", |server| ready(server, port.number))?;
    for (client, phrase) in clients {
        let before = received(&setup.server)?;
        let output = setup.client.start(&words(&fill(client)))?.finish(PATIENCE)?;
        let served = server.output()?;
        ensure!(output.succeeded() && received(&setup.server)? > before, "{served}{output}");
        check(&output, phrase)?;
    }
    check(&server.output()?, "")
}

#[test]
fn qperf_runs_its_rc_uc_ud_and_atomic_tests() -> Result<()> {
    let reliable = "rc_bw rc_rdma_read_bw rc_rdma_write_lat ver_rc_compare_swap ver_rc_fetch_add";
    // Without the connection manager, which it uses only for RC, qperf addresses by LID alone.
    for (options, flag, tests) in [
        ("--transport ib", "", format!("{reliable} uc_bw uc_lat ud_bw ud_lat")),
        ("", "-cm1", "rc_lat".into()),
    ] {
        let client = |test| (format!("qperf {{server}} -lp {{port}} -t 1 {flag} {test}"), "  =  ");
        let clients: Vec<_> = tests.split(' ').map(client).collect();
        serve(&one_host(options)?, "qperf -lp {port}", &clients, Running::listens_on)?;
    }
    Ok(())
}

#[test]
fn dapl_finds_the_device_through_both_providers() -> Result<()> {
    for provider in ["ofa-v2-vb0-1", "ofa-v2-cma-vb0-1"] {
        let client =
            |test, work| format!("dapltest -T {test} -s {{server}} -D {provider} -i 50 {work}");
        let clients = [
            (client("P", "RW 4096 2"), "raw: RW, 50, 4096, 2"),
            (client("T", "-V client SR 256 server RR 4096 server SR 256"), "End of Work"),
        ];
        let ready = |server: &Running, _| server.has_printed("Service Point Ready");
        serve(&one_host("")?, &format!("dapltest -T S -D {provider}"), &clients, ready)?;
    }
    Ok(())
}
