//! `--capture`, as Wireshark reads it.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use verbatim_lab::{Host, PATIENCE, Pair, Place, Port, Setup, User, words};
use verbatim_wire::{Icrc, Route};

use crate::{rping, two_hosts, verbatim, without_complaint};

#[derive(Debug)]
struct Packet {
    source: String,
    opcode: u8,
    qp: String,
    psn: u32,
    length: usize,
    summary: String,
}

/// Fails unless every packet is well-formed RoCE with the ICRC that its headers call for.
fn decode(file: &Path) -> Result<Vec<Packet>> {
    let fields = "ip.src ipv6.src ip.dst ipv6.dst udp.srcport ip.id udp.payload \
        infiniband.bth.opcode infiniband.bth.destqp infiniband.bth.psn infiniband.invariant.crc \
        _ws.malformed _ws.col.Info";
    // Some of Wireshark's guesses at what RDMA carries take any bytes for their own.
    let mut line = words("tshark -n --disable-protocol rpcordma -T fields -E occurrence=f -r");
    line.push(file.display().to_string());
    line.extend(words(fields).into_iter().flat_map(|field| ["-e".into(), field]));
    let owner = Place { user: User::Owner, ..Place::default() };
    let table = owner.start(&line)?.finish(PATIENCE)?.success()?.stdout;
    let packet = |row: &str| -> Result<Packet> {
        let cells: [&str; 13] = Vec::from_iter(row.split('\t')).try_into().ok().context("cells")?;
        let [from4, from6, to4, to6, rest @ ..] = cells;
        let [port, id, hex, opcode, qp, psn, icrc, malformed, summary] = rest;
        let (from, to) = if from4.is_empty() { (from6, to6) } else { (from4, to4) };
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16);
        let mut bytes = (0..hex.len()).step_by(2).map(byte).collect::<Result<Vec<_>, _>>()?;
        ensure!(
            malformed.is_empty() && hex.ends_with(&icrc[icrc.len().min(2)..]) && icrc.len() == 10
        );
        let gid = |text: &str| text.parse::<std::net::IpAddr>().map(Into::into);
        let route = Route { source: gid(from)?, destination: gid(to)?, ..Route::default() };
        let id = id.strip_prefix("0x").map_or(Ok(0), |id| u16::from_str_radix(id, 16))?;
        ensure!(Icrc::new(&route, port.parse()?, bytes.len()).check(id, &mut bytes) == Some(id));
        let (source, qp, summary) = (from.into(), qp.into(), summary.into());
        let (opcode, psn) = (opcode.parse()?, psn.parse()?);
        Ok(Packet { source, opcode, qp, psn, length: bytes.len(), summary })
    };
    table.lines().map(|row| packet(row).with_context(|| row.to_owned())).collect()
}

/// A folder that any user can write, and a name in it.
fn capture_file() -> Result<(TempDir, PathBuf)> {
    let folder = tempfile::tempdir()?;
    fs::set_permissions(&folder, Permissions::from_mode(0o777))?;
    let file = folder.path().join("a capture.pcapng");
    Ok((folder, file))
}

fn capturing(place: &mut Place, file: &Path) {
    place.options.extend(["--capture".into(), file.display().to_string()]);
}

/// Checks the capture of [`rping`], over a path MTU of 1024.
fn holds_all_of_rping(file: &Path) -> Result<()> {
    let packets = decode(file)?;
    ensure!(fs::metadata(file)?.permissions().mode() & 0o777 == 0o600);
    let position = |text: &str| packets.iter().position(|it| it.summary.contains(text));
    let steps = ["ConnectRequest", "ConnectReply", "ReadyToUse", "DisconnectRequest"].map(position);
    ensure!(steps[0] == Some(0) && steps.is_sorted(), "{packets:#?}");
    // A loaded machine makes packets repeat, but the manager's then have new sequence numbers.
    let managing = Vec::from_iter(packets.iter().filter(|it| it.summary.starts_with("CM")));
    let distinct = BTreeSet::from_iter(managing.iter().map(|it| (&it.summary, it.psn)));
    ensure!(distinct.len() == managing.len(), "{managing:#?}");
    let count = |opcode| {
        let its = packets.iter().filter(|it| it.opcode == opcode);
        BTreeSet::from_iter(its.map(|it| (&it.qp, it.psn))).len()
    };
    // Sends; a write's first, middle and last packets; a read request.
    ensure!([4, 6, 7, 8].map(count) == [12, 3, 9, 3] && count(12) >= 3, "{packets:#?}");
    ensure!(packets.iter().all(|it| it.length <= 12 + 16 + 1024 + 4), "{packets:#?}");
    Ok(())
}

#[test]
fn shared_memory_looks_like_the_wire_whichever_sides_capture() -> Result<()> {
    let host = Host::alone(1500)?;
    let plain = Setup::both(verbatim()?.place()).between(&host, &host);
    for (server_captures, client_captures) in [(true, true), (true, false), (false, true)] {
        let ((_folder, file), mut setup) = (capture_file()?, plain.clone());
        let sides = [(server_captures, &mut setup.server), (client_captures, &mut setup.client)];
        sides.into_iter().filter(|it| it.0).for_each(|(_, place)| capturing(place, &file));
        without_complaint(rping().run(&setup)?)?;
        holds_all_of_rping(&file)?;
    }
    Ok(())
}

#[test]
fn two_hosts_share_a_file_or_keep_their_own() -> Result<()> {
    let (lan, plain) = two_hosts(1500)?;
    let [shared, first, second] = [capture_file()?, capture_file()?, capture_file()?];
    for (files, address) in
        [([&shared.1; 2], plain.address), ([&first.1, &second.1], lan.hosts[0].ipv6().into())]
    {
        let mut setup = Setup { address, ..plain.clone() };
        capturing(&mut setup.server, files[0]);
        capturing(&mut setup.client, files[1]);
        without_complaint(rping().run(&setup)?)?;
    }
    [shared, first, second].iter().try_for_each(|(_, file)| holds_all_of_rping(file))
}

/// `ib_write_lat` is what direct copies are for.
#[test]
fn every_packet_of_many_processes_is_there_once() -> Result<()> {
    let ((_folder, file), host) = (capture_file()?, Host::loopback_only()?);
    let mut place = verbatim()?.place().on(&host);
    capturing(&mut place, &file);
    let (pair, setup) =
        (Pair::symmetric(words("ib_write_lat -F -C -n 50 -u 22")), Setup::both(place));
    std::thread::scope(|scope| {
        let runs = [(); 2].map(|()| scope.spawn(|| pair.run(&setup).map(drop)));
        runs.into_iter().try_for_each(|run| run.join().unwrap())
    })?;
    let packets = decode(&file)?;
    let writes =
        Vec::from_iter(packets.iter().filter(|it| it.opcode == 10).map(|it| (&it.qp, it.psn)));
    assert_eq!((writes.len(), BTreeSet::from_iter(&writes).len()), (200, 200));
    Ok(())
}

#[test]
fn a_killed_program_leaves_what_it_sent() -> Result<()> {
    let ((_folder, file), (lan, mut setup)) = (capture_file()?, two_hosts(1500)?);
    capturing(&mut setup.client, &file);
    lan.drop_if("meta l4proto udp")?;
    let [_server, mut client] = rping().start(&setup, &Port::claim()?)?;
    client.wait_until("a request", |_| fs::metadata(&file).is_ok_and(|it| it.len() > 400))?;
    drop(client);
    let packets = decode(&file)?;
    let source = lan.hosts[1].ipv4().to_string();
    ensure!(packets[0].summary.contains("ConnectRequest") && packets[0].source == source);
    Ok(())
}

#[test]
fn a_relative_name_holds_for_children_in_other_folders() -> Result<()> {
    let ((folder, file), verbatim, host) = (capture_file()?, verbatim()?, Host::alone(1500)?);
    let mut pair = rping();
    let (folder, program) = (folder.path().display(), verbatim.program().display());
    let script =
        r#"cd "$0" && exec "$1" run --capture 'a capture.pcapng' -- sh -c "cd / && $2; :""#;
    let child = pair.client.join(" ");
    pair.client = ["sh", "-c", script, &folder.to_string(), &program.to_string(), &child]
        .map(String::from)
        .into();
    pair.run(&Setup::both(verbatim.place()).between(&host, &host))?;
    holds_all_of_rping(&file)
}

#[test]
fn a_file_that_cannot_be_written_stops_the_program_from_starting() -> Result<()> {
    let line = ["run", "--capture", "/no/such/folder/x", "--", "echo", "started"];
    let output = verbatim()?.start(&Place::default(), &line)?.finish(PATIENCE)?;
    let refused = output.mentions("cannot capture to /no/such/folder/x: No such file");
    ensure!(refused && !output.succeeded() && output.stdout.is_empty(), "{output}");
    Ok(())
}
