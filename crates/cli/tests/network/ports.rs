//! When UDP port 4791 is open, and whose it is.

use anyhow::{Result, ensure};
use verbatim_lab::{Host, PATIENCE, Place, User, words};
use verbatim_testkit::{Pair, Run};
use verbatim_wire::ROCE_PORT;

use crate::{rping_server, two_hosts, verbatim};

fn open_addresses(host: &Host) -> Result<Vec<String>> {
    let table = host.configure("ss --no-header --numeric --udp --all sport = :4791")?.stdout;
    let address = |row: &str| Some(row.split_whitespace().nth(3)?.strip_suffix(":4791")?.into());
    Ok(table.lines().filter_map(address).collect())
}

#[test]
fn a_listener_opens_the_port_on_its_own_addresses_unless_they_are_loopback() -> Result<()> {
    let (host, place) = (Host::alone(1500)?, verbatim()?.place());
    for (options, address, expected) in [
        ("", "127.0.0.1", ""),
        ("", "::1", ""),
        ("", "192.0.2.1", "192.0.2.1"),
        ("", "0.0.0.0", "192.0.2.1"),
        ("", "2001:db8::1", "[2001:db8::1]"),
        ("--wire", "127.0.0.1", "127.0.0.1"),
    ] {
        let place = Place { options: words(options), ..place.on(&host) };
        let _server = rping_server(&place, address, 7174)?;
        place.run(&format!("rping -c -a {address} -p 7174 -C 1"))?;
        assert_eq!(open_addresses(&host)?, words(expected), "for {options} {address}");
    }
    Ok(())
}

#[test]
fn traffic_within_a_host_opens_no_port() {
    Run::new().isolated().explanations(|| {
        crate::peer::plug_in();
        for pair in [Pair::rc(), Pair::uc(), Pair::ud()] {
            pair.deliver(1, 100);
        }
        for table in ["/proc/net/udp", "/proc/net/udp6"] {
            assert_eq!(std::fs::read_to_string(table).unwrap().lines().count(), 1, "only headings");
        }
    });
}

#[test]
fn a_second_user_is_told_who_has_the_port_and_keeps_this_host() -> Result<()> {
    let (lan, setup) = two_hosts(1500)?;
    let mut holder =
        rping_server(&Place { user: User::Other, ..setup.server.clone() }, "::", 7001)?;
    holder.wait_until("the port to open", |it| it.listens_on(ROCE_PORT))?;
    let second = setup.server;
    second.run(&format!("rping -c -a {} -p 7001 -C 1", setup.address))?;

    let to_afar = format!("rping -c -a {} -p 7001 -C 1", lan.hosts[1].ipv4());
    let client = second.start(&words(&to_afar))?.finish(PATIENCE)?;
    let explains = client.mentions("4791") && client.mentions("another user");
    ensure!(explains && !client.succeeded(), "{client}");
    rping_server(&second, setup.address, 7002)?.wait_for_text("only this host can connect")
}
