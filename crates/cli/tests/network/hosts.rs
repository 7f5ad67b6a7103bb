//! Stock programs between hosts.

use anyhow::{Result, ensure};
use verbatim_lab::stock::{self, Case};
use verbatim_lab::{Lan, PATIENCE, Pair, Place, Port, Setup, User, words};
use verbatim_wire::ROCE_PORT;

use crate::{rping, two_hosts, verbatim, without_complaint};

#[test]
fn the_pingpongs_pass_between_hosts() -> Result<()> {
    let (_lan, setup) = two_hosts(1500)?;
    let mut cases = stock::cases();
    cases.retain(|case| case.line.contains("pingpong"));
    stock::run_all(&cases, &setup, stock::AT_ONCE)
}

#[test]
fn reliable_traffic_survives_loss_with_small_socket_buffers() -> Result<()> {
    let (lan, mut setup) = two_hosts(9000)?;
    [setup.server.default_socket_buffers, setup.client.default_socket_buffers] = [true; 2];
    lan.lose_udp(1.0)?;
    let case = |verb| Case { line: format!("ib_{verb}_bw -F -N -n 300 -u 16") };
    stock::run_all(&["send", "write", "read", "atomic"].map(case), &setup, stock::AT_ONCE)
}

#[test]
fn three_hosts_talk_and_outlast_a_partition() -> Result<()> {
    let (lan, place) = (Lan::new(3, 1500)?, verbatim()?.place());
    let between = |server: usize, client: usize| {
        Setup::both(place.clone()).between(&lan.hosts[server], &lan.hosts[client])
    };
    // TCP is spared, for perftest's introductions. The retry budget is eight times 2.1 s.
    ["iifname", "oifname"]
        .iter()
        .try_for_each(|side| lan.drop_if(&format!("{side} port3 meta l4proto udp")))?;
    let pair = Pair::symmetric(words("ib_write_bw -F -N -b -n 50 -u 19"));
    let ports = [Port::claim()?, Port::claim()?];
    let mut cut_off =
        [pair.start(&between(1, 2), &ports[0])?, pair.start(&between(2, 0), &ports[1])?];
    for program in cut_off.as_flattened_mut() {
        program.wait_until("the port to open", |it| it.listens_on(ROCE_PORT))?;
    }
    without_complaint(rping().run(&between(0, 1))?)?;
    std::thread::sleep(std::time::Duration::from_millis(300));
    for program in cut_off.as_flattened_mut() {
        ensure!(program.status()?.is_none(), "it crossed the partition\n{}", program.output()?);
    }
    lan.heal()?;
    cut_off.into_iter().flatten().try_for_each(|it| it.finish(PATIENCE)?.success().map(drop))
}

#[test]
fn multicast_reaches_members_on_this_host_and_on_others() -> Result<()> {
    let (lan, place) = (Lan::new(2, 1500)?, verbatim()?.place());
    let mut programs = Vec::new();
    for (index, role) in [(0, ""), (0, ""), (1, ""), (1, "-s -o")] {
        let host = &lan.hosts[index];
        for group in
            [format!("239.0.0.1 -b {}", host.ipv4()), format!("ff0e::1 -b {}", host.ipv6())]
        {
            let line = format!("stdbuf -oL mckey -m {group} {role}");
            programs.push(place.on(host).start(&words(&line))?);
            programs.last_mut().map(|it| it.wait_for_text("joined dgid")).transpose()?;
        }
    }
    for program in programs {
        let output = program.finish(PATIENCE)?.success()?;
        ensure!(output.mentions("data transfers complete"), "{output}");
    }
    Ok(())
}

#[test]
fn the_mtu_follows_the_interface() -> Result<()> {
    let (lan, setup) = two_hosts(9000)?;
    for (interface, port) in [(9000, 4096), (2200, 2048), (1450, 1024), (1000, 512)] {
        lan.hosts[0].configure(&format!("ip link set eth0 mtu {interface}"))?;
        let info = setup.server.run("ibv_devinfo")?;
        ensure!(info.mentions(&format!("active_mtu:\t\t{port} ")), "{info}");
    }
    Ok(())
}

#[test]
fn a_connection_takes_the_mtu_of_its_own_interface_and_not_of_gid_0() -> Result<()> {
    let (lan, setup) = two_hosts(1500)?;
    for host in &lan.hosts {
        host.configure("ip link add jumbo up mtu 9000 type veth peer name far mtu 9000")?;
        host.configure("ip address add 203.0.113.1/24 dev jumbo")?;
        host.configure("ip route add default dev jumbo")?;
    }
    ensure!(setup.client.run("ibv_devinfo")?.mentions("active_mtu:\t\t4096 "));
    without_complaint(rping().run(&setup)?)?;

    // A program that goes by the port's MTU is told what is wrong, and `--interface` mends it.
    let by_hand = |gid| Pair::symmetric(words(&format!("ib_write_bw -F -N -n 5 -x {gid}")));
    let failure = by_hand(1).run(&setup).err().map(|error| error.to_string()).unwrap_or_default();
    ensure!(failure.contains("lower path_mtu"), "{failure}");
    let chosen = Place { options: words("--interface eth0"), ..verbatim()?.place() };
    by_hand(0).run(&Setup::both(chosen).between(&lan.hosts[0], &lan.hosts[1])).map(drop)
}

#[test]
fn address_translation_is_named_as_the_cause() -> Result<()> {
    let (lan, setup) = two_hosts(1500)?;
    lan.hosts[1].configure(
        "nft add table ip nat ; add chain ip nat out { type filter hook output priority 0 ; } ; \
         add rule ip nat out udp dport 4791 udp sport set 5000",
    )?;
    let [mut server, _client] = rping().start(&setup, &Port::claim()?)?;
    server.wait_for_text("from 192.0.2.2 with a wrong ICRC")?;
    server.wait_for_text("cannot cross NAT")
}

/// The recipe in docs/network.md, as far as it can be had without a container runtime.
#[test]
fn containers_need_no_capability_and_nothing_writable() -> Result<()> {
    const CONTAINER: &str = r#"
        findmnt --raw --noheadings --output TARGET | while read -r folder; do
            mount -o remount,bind,ro "$folder" 2>/dev/null
        done
        for folder in / /tmp /dev/shm /run; do [ -w "$folder" ] && exit 99; done
        exec setpriv --no-new-privs --bounding-set=-all --inh-caps=-all "$@""#;
    let (lan, verbatim) = (Lan::new(2, 1450)?, verbatim()?);
    let place = Place { user: User::Owner, no_cross_memory: true, ..Place::default() };
    let setup = Setup::both(place).between(&lan.hosts[0], &lan.hosts[1]);
    for mut pair in [rping(), Pair::symmetric(words("ib_write_bw -F -N -n 100"))] {
        for line in [&mut pair.server, &mut pair.client] {
            let program = verbatim.program().display().to_string();
            let front = ["unshare", "--mount", "sh", "-c", CONTAINER, "sh", &program, "run", "--"];
            line.splice(..0, front.map(String::from));
        }
        without_complaint(pair.run(&setup)?)?;
    }
    Ok(())
}
