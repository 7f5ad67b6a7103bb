//! Private networks with no route out. They have no names or files, so they vanish with their users.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use crate::{Output, PATIENCE, Place, Running, User, is_root, words};

/// A network namespace.
#[derive(Clone)]
pub struct Host {
    keeper: Arc<Running>,
    /// The last part of its addresses; `None` if it has only loopback.
    number: Option<u8>,
}

impl Host {
    /// The interface that carries a host's addresses.
    pub const INTERFACE: &str = "eth0";

    /// A host with loopback and nothing else.
    pub fn loopback_only() -> Result<Self> {
        Self::create(None)
    }

    /// A host with loopback, and an interface that has addresses but leads nowhere.
    pub fn alone(mtu: u32) -> Result<Self> {
        let mut host = Self::create(None)?;
        host.plug_into(&host.clone(), 1, mtu)?;
        Ok(host)
    }

    /// Without root, hosts that are to be linked must share the user namespace of `sibling`.
    fn create(sibling: Option<&Host>) -> Result<Self> {
        let place = Place { user: User::Owner, host: sibling.cloned(), ..Place::default() };
        let user = if is_root() || sibling.is_some() { "" } else { "--map-root-user" };
        let mut line = words(&format!("unshare --net {user} sh -c"));
        // The keeper lasts until its input closes, so a host may outlive the thread that made it.
        line.push(
            "ip link set lo up && exec setpriv --pdeathsig=clear sh -c 'echo ready; exec cat'"
                .into(),
        );
        let mut keeper = place.start(&line)?;
        keeper.wait_for_text("ready").context(
            "a private network needs iproute2, and root or unprivileged user namespaces",
        )?;
        Ok(Self { keeper: Arc::new(keeper), number: None })
    }

    /// Adds the interface, with the far end of its cable in `switch` as `port<number>`.
    fn plug_into(&mut self, switch: &Host, number: u8, mtu: u32) -> Result<()> {
        self.number = Some(number);
        let (interface, far) = (Self::INTERFACE, switch.id());
        self.configure(&format!(
            "ip link add {interface} mtu {mtu} type veth peer name port{number} mtu {mtu} netns {far}"
        ))?;
        switch.configure(&format!("ip link set port{number} addrgenmode none"))?;
        switch.configure(&format!("ip link set port{number} up"))?;
        self.configure(&format!("ip address add {}/24 dev {interface}", self.ipv4()))?;
        self.configure(&format!("ip address add {}/64 dev {interface} nodad", self.ipv6()))?;
        self.configure(&format!("ip link set {interface} up"))?;
        self.wait_for(&format!("ip link show {interface}"), "state UP")
    }

    /// The kernel acts on a link's carrier up to a second late, and drops packets until then.
    fn wait_for(&self, query: &str, text: &str) -> Result<()> {
        let seen = crate::process::poll(PATIENCE, || Ok(self.configure(query)?.mentions(text)))?;
        ensure!(seen, "`{query}` never said {text:?}");
        Ok(())
    }

    /// Runs a command such as `ip` or `nft` as the host's administrator.
    pub fn configure(&self, line: &str) -> Result<Output> {
        Place { user: User::Owner, ..Place::default() }.on(self).run(line)
    }

    /// Drops this share of the UDP packets on loopback at random, as they arrive.
    pub fn lose_udp(&self, percent: f64) -> Result<()> {
        self.send_singly("lo")?;
        self.drop_at("inet", "input", &random_udp(percent))
    }

    /// Otherwise a batch travels as one packet, and is seen, lost or kept whole.
    pub fn send_singly(&self, interface: &str) -> Result<()> {
        self.configure(&format!("ethtool --offload {interface} tx-udp-segmentation off")).map(drop)
    }

    fn drop_at(&self, family: &str, hook: &str, expression: &str) -> Result<()> {
        self.configure(&format!(
            "nft add table {family} faults ; \
             add chain {family} faults {hook} {{ type filter hook {hook} priority 0 ; }} ; \
             add rule {family} faults {hook} {expression} drop"
        ))?;
        Ok(())
    }

    /// The id of a process inside.
    pub fn id(&self) -> u32 {
        self.keeper.id()
    }

    pub fn ipv4(&self) -> Ipv4Addr {
        self.number.map_or(Ipv4Addr::LOCALHOST, |number| Ipv4Addr::new(192, 0, 2, number))
    }

    pub fn ipv6(&self) -> Ipv6Addr {
        let numbered = |number: u8| Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, number.into());
        self.number.map_or(Ipv6Addr::LOCALHOST, numbered)
    }
}

/// Hosts on one bridge. Faults are injected in the bridge, where a sender cannot notice them.
pub struct Lan {
    pub hosts: Vec<Host>,
    pub(crate) switch: Host,
}

impl Lan {
    pub fn new(host_count: u8, mtu: u32) -> Result<Self> {
        let switch = Host::create(None)?;
        switch.configure(&format!(
            "ip link add name switch up mtu {mtu} type bridge mcast_snooping 0"
        ))?;
        let plug = |number| {
            let mut host = Host::create(Some(&switch))?;
            host.plug_into(&switch, number, mtu)?;
            switch.configure(&format!("ip link set port{number} master switch"))?;
            switch.wait_for(&format!("bridge link show dev port{number}"), "state forwarding")?;
            Ok(host)
        };
        Ok(Self { hosts: (1..=host_count).map(plug).collect::<Result<_>>()?, switch })
    }

    /// Drops this share of UDP packets at random. TCP is spared, since programs set up over it.
    pub fn lose_udp(&self, percent: f64) -> Result<()> {
        self.hosts.iter().try_for_each(|host| host.send_singly(Host::INTERFACE))?;
        self.drop_if(&random_udp(percent))
    }

    /// Like [`Lan::lose_udp`], but spares RoCE's acknowledgements and management datagrams.
    pub fn lose_roce_data(&self, percent: f64) -> Result<()> {
        self.hosts.iter().try_for_each(|host| host.send_singly(Host::INTERFACE))?;
        self.drop_if(&format!("{} @th,64,8 != 0x11 @th,104,24 != 1", random_udp(percent)))
    }

    /// Cuts off the host with this index from the others.
    pub fn partition(&self, index: usize) -> Result<()> {
        // Address resolution goes on, so that traffic resumes the moment the partition heals.
        let data = "meta l4proto { tcp, udp }";
        self.drop_if(&format!("iifname port{} {data}", index + 1))?;
        self.drop_if(&format!("oifname port{} {data}", index + 1))
    }

    /// Drops the packets that match an nftables expression.
    pub fn drop_if(&self, expression: &str) -> Result<()> {
        self.switch.drop_at("bridge", "forward", expression)
    }

    /// Ends all loss and partitions.
    pub fn heal(&self) -> Result<()> {
        self.switch.configure("nft flush ruleset").map(drop)
    }
}

fn random_udp(percent: f64) -> String {
    format!("meta l4proto udp numgen random mod 1000000 < {}", (percent * 1e4).round())
}
