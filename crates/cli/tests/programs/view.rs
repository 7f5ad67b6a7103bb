//! What programs see of the device in `/sys` and `/dev`.

use anyhow::Result;
use verbatim_lab::{Host, PATIENCE, Pair, Place, Setup, User, words};

use crate::verbatim;

fn shell(place: &Place, script: &str) -> Result<String> {
    let script = format!("dev=/sys/class/infiniband/vb0; port=$dev/ports/1; {script}");
    let output = place.start(&["bash", "-ec", &script])?.finish(PATIENCE)?.success()?;
    assert_eq!(output.stderr, "");
    Ok(words(&output.stdout).join(" "))
}

#[test]
fn everyday_tools_read_the_view() -> Result<()> {
    let place = verbatim()?.place().on(&Host::alone(1500)?);
    for (script, expected) in [
        ("ls $dev/device/net", "eth0"),
        ("echo /sys/class/infiniband/vb*/ports/*", "/sys/class/infiniband/vb0/ports/1"),
        ("cat $port/state $port/gid_attrs/*/0", "4: ACTIVE eth0 RoCE v2"),
        ("cat $port/gids/0", "0000:0000:0000:0000:0000:ffff:c000:0201"),
        ("cd $dev; cat ports/1/link_layer", "Ethernet"),
        ("grep -rl Ethernet $dev", "/sys/class/infiniband/vb0/ports/1/link_layer"),
        ("find $dev -name lid", "/sys/class/infiniband/vb0/ports/1/lid"),
        ("ls -lR $dev /dev/infiniband/ >/dev/null; cat $port/../../node_type", "1: CA"),
        ("cat /sys/class/infiniband_verbs/$(ls $dev/device/infiniband_verbs)/ibdev", "vb0"),
        ("f=/dev/infiniband/$(ls $dev/device/infiniband_verbs); test -c $f -a -w $f; echo y", "y"),
        ("test -e $dev/absent -o -e ${dev}x -o -e /sys/class/infinibandx || echo no", "no"),
        ("dd if=$port/state iflag=nofollow status=none", "4: ACTIVE"),
        ("dd if=$dev/../../../../proc/self iflag=nofollow count=0 2>/dev/null || echo no", "no"),
        ("test -d $dev/../../net; echo y", "y"),
        ("(echo 1 >$port/state) 2>/dev/null || cat $port/state", "4: ACTIVE"),
    ] {
        assert_eq!(shell(&place, script)?, expected, "{script}");
    }
    Ok(())
}

#[test]
fn python_and_the_c_library_read_the_view() -> Result<()> {
    let script = r#"/usr/bin/python3 -c '
import ctypes, os, sys
c, port = ctypes.CDLL(None, use_errno=True), sys.argv[1]
print(os.listdir(port + "/pkeys"), open(port + "/pkeys/0").read())
c.realpath.restype = ctypes.c_char_p
print(c.realpath((port + "/../..").encode(), None).decode())
found = (ctypes.c_size_t * 9)()
print(c.glob((port + "/../*/pkeys/*").encode(), 0, None, found), found[0])
ctypes.set_errno(1234)
print(c.access(b"/", 0), c.access(port.encode(), 0), ctypes.get_errno(), c.access(None, 0))
' $port"#;
    let seen = shell(&verbatim()?.place(), script)?;
    assert_eq!(seen, "['0'] 0xffff /sys/class/infiniband/vb0 0 1 0 0 1234 -1");
    Ok(())
}

#[test]
fn a_real_card_stays_in_sight() -> Result<()> {
    let staged = verbatim()?;
    let script = format!(
        "mount -t tmpfs none /sys/class; cd /sys/class
         mkdir -p infiniband/card0 infiniband_verbs/uverbs0; echo real >infiniband/card0/fw_ver
         XDG_CACHE_HOME=$PWD/cache {} run -- sh -c 'c=/sys/class/infiniband; \
             ls $c; cat $c/*/node_type $c/card0/fw_ver; ls ${{c}}_verbs'",
        staged.program().display()
    );
    let place = Place { user: User::Owner, ..Place::default() }.on(&Host::loopback_only()?);
    let output = place.start(&["unshare", "--mount", "sh", "-ec", &script])?.finish(PATIENCE)?;
    let seen = words(&output.success()?.stdout).join(" ");
    assert_eq!(seen, "card0 vb0 1: CA real abi_version uverbs0 uverbs1");
    Ok(())
}

#[test]
fn counters_keep_the_traffic_of_programs_that_have_ended() -> Result<()> {
    let place = verbatim()?.place().on(&Host::loopback_only()?);
    let read = "cat $port/counters/port_xmit_data; cd $port/counters; cat port_rcv_data";
    assert_eq!(shell(&place, read)?, "0 0");
    Pair::symmetric(words("ibv_rc_pingpong -g 0 -e -n 10 -s 400"))
        .run(&Setup::both(place.clone()))?;
    // Ten messages each way, in units of four bytes.
    assert_eq!(shell(&place, read)?, "2000 2000");
    Ok(())
}

#[test]
fn reading_the_view_draws_no_report_of_faults() -> Result<()> {
    let place = Place { options: words("--seed 1 --fault drop,rate=0.5"), ..verbatim()?.place() };
    assert_eq!(shell(&place, "cat $port/state")?, "4: ACTIVE");
    Ok(())
}

#[test]
fn ibstat_shows_the_port() -> Result<()> {
    let seen = shell(&verbatim()?.place(), "ibstat vb0")?;
    for phrase in ["CA 'vb0'", "State: Active", "Rate: 100", "Link layer: Ethernet"] {
        assert!(seen.contains(phrase), "{seen}");
    }
    Ok(())
}
