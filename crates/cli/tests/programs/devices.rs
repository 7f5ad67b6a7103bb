//! The programs that describe a device.

use anyhow::Result;
use verbatim_lab::{Host, Output, Pair, Place, Setup, words};

use crate::verbatim;

pub fn assert_says(output: &Output, phrases: &[&str]) {
    let text = words(&output.stdout).join(" ");
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in {output}\n{}", output.stdout);
    }
    assert_eq!(output.stderr, "");
}

#[test]
fn ibv_devices_lists_the_device_under_its_chosen_name() -> Result<()> {
    let place = verbatim()?.place();
    assert_says(&place.run("ibv_devices")?, &["vb0"]);
    let renamed = Place { options: words("--name mlx5_0"), ..place };
    assert_says(&renamed.run("ibv_devices")?, &["mlx5_0"]);
    Ok(())
}

#[test]
fn ibv_devinfo_shows_an_active_roce_port_in_every_confinement() -> Result<()> {
    let plain = verbatim()?.place();
    let confined = Place { own_pid_namespace: true, no_cross_memory: true, ..plain.clone() };
    for place in [plain, confined] {
        assert_says(
            &place.run("ibv_devinfo -v")?,
            &["hca_id: vb0", "PORT_ACTIVE", "link_layer: Ethernet", "GID[ 0]: ::ffff:", "RoCE v2"],
        );
    }
    Ok(())
}

#[test]
fn the_first_gid_is_the_hosts_own_address_even_with_only_loopback() -> Result<()> {
    let place = verbatim()?.place();
    for host in [Host::loopback_only()?, Host::alone(1500)?] {
        let first = format!("GID[ 0]: ::ffff:{},", host.ipv4());
        let shown = place.on(&host).run("ibv_devinfo -v")?;
        assert_says(&shown, &["PORT_ACTIVE", &first, &format!(" {},", host.ipv6())]);
    }
    Ok(())
}

#[test]
fn several_devices_each_have_their_own_ports_and_guid() -> Result<()> {
    let options = vec!["--devices".into(), "one:roce: two:roce::lo".into()];
    let place = Place { options, ..verbatim()?.place() };
    assert_says(&place.run("ibv_devinfo -v -d one")?, &["phys_port_cnt: 1"]);
    let second = place.run("ibv_devinfo -v -d two -i 2")?;
    assert_says(&second, &["phys_port_cnt: 2", "GID[ 0]: ::ffff:127.0.0.1"]);
    let listed = words(&place.run("ibv_devices")?.stdout);
    let [.., one, its_guid, two, other_guid] = &listed[..] else { panic!("{listed:?}") };
    assert_eq!([one, two], ["one", "two"]);
    assert_ne!(its_guid, other_guid);
    Ok(())
}

#[test]
fn a_second_device_and_port_carry_traffic() -> Result<()> {
    let options = vec!["--devices".into(), "one:roce: two:roce::".into()];
    let setup = Setup::both(Place { options, ..verbatim()?.place() });
    let side = |device| words(&format!("ibv_rc_pingpong -g 0 -n 20 -e -p {{port}} {device}"));
    Pair::new(side("-d one"), side("-d two -i 2 {server}")).run(&setup).map(drop)
}
