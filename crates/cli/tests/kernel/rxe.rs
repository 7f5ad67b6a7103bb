//! Stock programs against Linux's rxe, which is the server and then the client. One boot serves all.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use verbatim_lab::stock::{self, Case};
use verbatim_lab::{Guest, Host, Lan, PATIENCE, Place, Setup, Verbatim, cm, words};

/// The guest has two emulated cores.
const AT_ONCE: usize = 2;

const PINGPONGS: &[&str] = &[
    "ibv_rc_pingpong -g 0 -c -e -n 100 -s 9000",
    "ibv_srq_pingpong -g 0 -c -e -n 100 -q 4",
    "ibv_uc_pingpong -g 0 -c -e -n 50 -s 9000",
    "ibv_ud_pingpong -g 0 -c -e -n 50",
];

const PERFTESTS: &[&str] = &[
    "ib_send_bw -F -N -n 30 -s 30001",
    "ib_write_bw -F -N -n 30 -s 30001",
    "ib_read_bw -F -N -n 30 -s 30001",
    "ib_atomic_bw -F -N -n 300",
];

/// Their sizes fit any MTU.
const ONCE: &[&str] = &[
    "ib_send_lat -F -C -n 20",
    "ib_write_lat -F -C -n 20",
    "ib_read_lat -F -C -n 20",
    "ib_atomic_lat -F -C -n 20 -A CMP_AND_SWAP",
];

struct Lab {
    lan: Lan,
    guest: Guest,
    /// With rxe as the server, then as the client; and the server's IPv6 address.
    setups: [(Setup, IpAddr); 2],
}

impl Lab {
    fn new() -> Result<Self> {
        let lan = Lan::new(1, 9000)?;
        let (guest, host) = (Guest::boot(&lan, 9000)?, &lan.hosts[0]);
        let ours =
            Verbatim::stage(env!("CARGO_BIN_EXE_verbatim"))?.place_with_fast_clock()?.on(host);
        let linux = Place { environment: ours.environment.clone(), ..guest.place() };
        let setup = |server, client, address| Setup { server, client, address };
        let setups = [
            (setup(linux.clone(), ours.clone(), Guest::RXE_IPV4.into()), Guest::RXE_IPV6.into()),
            (setup(ours, linux, host.ipv4().into()), host.ipv6().into()),
        ];
        Ok(Self { lan, guest, setups })
    }

    fn set_mtu(&self, mtu: u32) -> Result<()> {
        self.lan.hosts[0].configure(&format!("ip link set {} mtu {mtu}", Host::INTERFACE))?;
        self.guest.configure(&format!("ip link set eth0 mtu {mtu}")).map(drop)
    }

    fn stock(&self, lines: &[&str], mtu: u32, lossy: bool) -> Result<()> {
        // perftest takes the port's MTU by itself.
        let case = |line: &&str| match line.contains("pingpong") {
            true if line.contains("_ud_") => Case { line: format!("{line} -s {mtu}") },
            true => Case { line: format!("{line} -m {mtu}") },
            false => Case { line: line.to_string() },
        };
        let cases: Vec<_> =
            lines.iter().map(case).filter(|it| !lossy || it.is_reliable()).collect();
        self.setups.iter().try_for_each(|(setup, _)| stock::run_all(&cases, setup, AT_ONCE))
    }

    fn rping(&self) -> Result<()> {
        let common = "-a {server} -p {port} -C 20 -S 9001 -V";
        let pair = cm::pair(&format!("rping -s {common}"), &format!("rping -c {common}"));
        for (setup, ipv6) in &self.setups {
            for address in [setup.address, *ipv6] {
                let outcome = pair.run(&Setup { address, ..setup.clone() })?;
                let mut sides = [&outcome.server, &outcome.client].into_iter();
                let is_clean = !sides.any(|it| it.mentions("mismatch") || it.mentions("verbatim:"));
                ensure!(is_clean && outcome.server.mentions("DISCONNECT"), "{outcome}");
            }
        }
        Ok(())
    }

    fn rsockets(&self) -> Result<()> {
        let lines = [
            "rstream -T b -S 100001 -C 3 -I 1 -B 20000",
            "rstream -T b -S 33 -C 500 -I 1",
            "riostream -T b -S 20000 -C 1 -I 3",
        ];
        for (setup, _) in &self.setups {
            lines.into_iter().try_for_each(|line| cm::verify_stream(setup, line))?;
        }
        Ok(())
    }

    fn udaddy(&self, size: u32) -> Result<()> {
        const PORT: u16 = 7174;
        for (Setup { server, client, address }, _) in &self.setups {
            let mut listener = server.start(&words(&format!("udaddy -b {address} -S {size}")))?;
            match &server.guest {
                Some(guest) => guest.wait_for_listener(PORT)?,
                None => listener.wait_until("udaddy", |it| it.listens_for_connections(PORT))?,
            }
            let client = client.run(&format!("udaddy -s {address} -S {size}"))?;
            for side in [client, listener.finish(PATIENCE)?.success()?] {
                ensure!(side.mentions("data transfers complete"), "{side}");
            }
        }
        Ok(())
    }

    fn without_loss(&self, mtu: u32) -> Result<()> {
        self.rping()?;
        self.udaddy(mtu)?;
        self.stock(&[PINGPONGS, PERFTESTS].concat(), mtu, false)
    }

    fn with_loss(&self, mtu: u32) -> Result<()> {
        self.lan.lose_udp(1.0)?;
        self.stock(PERFTESTS, mtu, true)?;
        self.lan.heal()?;
        // These leave as soon as they have their data, so on any device they fail if the last
        // acknowledgement or the farewell is lost.
        self.lan.lose_roce_data(1.0)?;
        self.stock(PINGPONGS, mtu, true)?;
        self.rping()?;
        self.lan.heal()
    }
}

#[test]
fn stock_programs_work_with_linux_as_server_and_as_client() -> Result<()> {
    let lab = Lab::new()?;
    lab.without_loss(4096).context("at MTU 9000")?;
    lab.with_loss(4096).context("at MTU 9000 with loss")?;
    lab.set_mtu(1500)?;
    lab.without_loss(1024).context("at MTU 1500")?;
    lab.stock(ONCE, 1024, false)?;
    lab.rsockets()?;
    lab.with_loss(1024).context("at MTU 1500 with loss")
}
