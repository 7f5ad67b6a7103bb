//! The device and its port.

use std::collections::BTreeMap;
use std::sync::Arc;

use verbatim_proto::{AddressVector, Limits, Refusal};
use verbatim_settings::Settings;
use verbatim_wire::{GRH_LENGTH, Gid, parse_grh};

use crate::engine::Engine;
use crate::lock::Guard;
use crate::node::Node;
use crate::{Context, GidEntry, PortAttributes, Reporter, fork};

/// Stops the progress thread when the last user of the device has gone.
struct Running(Arc<Node>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.stop();
        fork::withdraw(&self.0);
    }
}

/// A handle on the device. It has no thread and no descriptor until the first queue pair is made.
#[derive(Clone)]
pub struct Device {
    pub(crate) node: Arc<Node>,
    _running: Arc<Running>,
}

impl Device {
    pub fn new(settings: Settings) -> Result<Self, Refusal> {
        let node = Arc::new(Node::new(settings)?);
        fork::enrol(&node);
        Ok(Self { _running: Arc::new(Running(node.clone())), node })
    }

    #[inline]
    pub(crate) fn engine(&self) -> Guard<'_, Engine> {
        self.node.engine.lock()
    }

    pub fn settings(&self) -> &Settings {
        &self.node.settings
    }

    pub fn limits(&self) -> &Limits {
        &self.node.limits
    }

    pub fn reporter(&self) -> &Reporter {
        &self.node.reporter
    }

    /// In host byte order.
    pub fn guid(&self) -> u64 {
        self.engine().port.guid
    }

    /// Starts the progress thread now, so that the command line finds this process.
    pub fn start(&self) -> Result<(), Refusal> {
        self.node.start(&mut self.engine())
    }

    pub fn open(&self) -> Result<Context, Refusal> {
        Context::new(self)
    }

    pub fn check_port(&self, port: impl Into<i64>) -> Result<(), Refusal> {
        Refusal::unless_within("port_num", port, 1..=self.limits().phys_port_cnt.into())
    }

    pub fn port(&self, port: u8) -> Result<PortAttributes, Refusal> {
        self.check_port(port)?;
        Ok(self.engine().port.attributes())
    }

    /// An entry of a port's GID table, which is `None` if empty. Every GID is of RoCE v2.
    pub fn gid(&self, port: u8, index: i64) -> Result<Option<GidEntry>, Refusal> {
        self.check_port(port)?;
        Ok(self.engine().port.entry("index", index)?.cloned())
    }

    /// How many packets this process has dropped on arrival, for each reason that has occurred.
    pub fn drops(&self) -> BTreeMap<&'static str, u64> {
        self.engine().fabric.intake.drops.clone()
    }

    /// The address that answers a datagram, from the 40 bytes at the start of its buffer.
    pub fn reply_address(
        &self,
        port: u8,
        grh: &[u8; GRH_LENGTH],
    ) -> Result<AddressVector, Refusal> {
        self.check_port(port)?;
        let route = parse_grh(grh).ok_or(Refusal::NoGrh)?;
        let engine = self.engine();
        let same_family = |gid: Gid| gid.is_ipv4() == route.source.is_ipv4();
        // A multicast datagram was sent to no address of the host's.
        let any = || {
            engine.port.entries().find(|(_, entry)| same_family(entry.gid)).map(|(index, _)| index)
        };
        let sgid_index =
            engine.port.index_of(route.destination).or_else(any).ok_or(Refusal::NoGrh)?;
        Ok(AddressVector {
            port,
            is_global: true,
            dgid: route.source,
            sgid_index,
            flow_label: route.flow_label,
            hop_limit: u8::MAX,
            traffic_class: route.traffic_class,
            ..AddressVector::default()
        })
    }
}
