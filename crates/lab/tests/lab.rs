//! The lab must really provide the conditions that other tests rely on.

use std::time::Duration;

use anyhow::Result;
use verbatim_lab::{Host, Lan, PATIENCE, Pair, Place, Setup, User, cores, words};

fn status_field(place: &Place, name: &str) -> Result<String> {
    let line = place.run(&format!("grep ^{name}: /proc/self/status"))?.stdout;
    Ok(words(&line).swap_remove(1))
}

#[test]
fn the_two_users_differ_and_neither_is_root() -> Result<()> {
    let ordinary = status_field(&Place::default(), "Uid")?;
    let other = status_field(&Place { user: User::Other, ..Place::default() }, "Uid")?;
    assert!(ordinary != other && ordinary != "0" && other != "0", "{ordinary} and {other}");
    Ok(())
}

#[test]
fn a_place_confines_its_programs() -> Result<()> {
    let core = cores()?[0];
    let place = Place {
        core: Some(core),
        own_pid_namespace: true,
        no_cross_memory: true,
        ..Place::default()
    };
    for place in [place.on(&Host::loopback_only()?), place] {
        assert_eq!(status_field(&place, "Cpus_allowed_list")?, core.to_string());
        assert_eq!(status_field(&place, "Pid")?, "1");
        assert_eq!(status_field(&place, "Seccomp")?, "2");
        assert_eq!(status_field(&place, "CapEff")?, "0000000000000000");
    }
    Ok(())
}

#[test]
fn a_program_that_overruns_is_reported_and_ended() -> Result<()> {
    let mut program = Place::default().start(&["sh", "-c", "echo $((6 * 7)); exec sleep 100"])?;
    program.wait_for_text("42")?;
    let id = program.id();
    let error = program.finish(Duration::ZERO).unwrap_err();
    assert!(error.to_string().contains("out| 42"), "{error}");
    assert!(!std::fs::exists(format!("/proc/{id}"))?);
    Ok(())
}

#[test]
fn a_server_that_fails_is_reported_with_its_output() {
    let pair = Pair::new(words("ls /no-such-file"), words("true"));
    let error = pair.run(&Setup::both(Place::default())).err().unwrap();
    assert!(error.to_string().contains("No such file"), "{error}");
}

#[test]
fn a_lone_host_has_its_addresses_and_mtu() -> Result<()> {
    let host = Host::alone(1450)?;
    let shown = Place::default().on(&host).run("ip address show eth0")?;
    for text in ["mtu 1450", &host.ipv4().to_string(), &host.ipv6().to_string()] {
        assert!(shown.mentions(text), "{shown}");
    }
    Ok(())
}

/// How many of 200 datagrams from the first host reach the second, which has no listener.
fn delivered(lan: &Lan) -> Result<u32> {
    let count = || -> Result<u32> {
        let counters = lan.hosts[1].configure("nstat --ignore --noupdate --zeros UdpNoPorts")?;
        Ok(words(&counters.stdout)[2].parse()?)
    };
    let before = count()?;
    let send = format!("for _ in {{1..200}}; do echo >/dev/udp/{}/9; done", lan.hosts[1].ipv4());
    Place::default()
        .on(&lan.hosts[0])
        .start(&["bash", "-c", &send])?
        .finish(PATIENCE)?
        .success()?;
    Ok(count()? - before)
}

#[test]
fn a_lan_delivers_loses_partitions_and_heals() -> Result<()> {
    let lan = Lan::new(3, 9000)?;
    assert_eq!(delivered(&lan)?, 200);
    lan.partition(2)?;
    assert_eq!(delivered(&lan)?, 200);
    lan.partition(1)?;
    assert_eq!(delivered(&lan)?, 0);
    lan.heal()?;
    lan.lose_udp(50.0)?;
    assert!((50..150).contains(&delivered(&lan)?));
    lan.heal()?;
    assert_eq!(delivered(&lan)?, 200);
    Ok(())
}
