//! What the view holds. Names and formats are those of Linux's `sysfs-class-infiniband`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, Mode, OFlags};
use verbatim_device::{COUNTER_NAMES, DAT_CONF, Device, PKEY, Refusal, counter_totals};
use verbatim_sys::*;

use super::{CLASS, NODES, ROOTS, VERBS_CLASS};
use crate::process::{DeviceShare, settings};
use crate::{context, port};

#[derive(Hash, PartialEq, Eq)]
pub enum Node {
    Folder,
    File(String),
    /// With its place in [`COUNTER_NAMES`].
    Counter(usize),
    Link(PathBuf),
    /// A character device, which programs test for and never use.
    Device,
}

/// In path order, so a folder comes before what it holds.
#[derive(Hash)]
pub struct Tree(BTreeMap<PathBuf, Node>);

/// The name of a device's node, which is not that of a real one.
pub fn verbs_node(index: usize) -> String {
    let is_free = |name: &String| fs::stat(format!("{VERBS_CLASS}/{name}")).is_err();
    (0..).map(|number| format!("uverbs{number}")).filter(is_free).nth(index).unwrap_or_default()
}

pub fn counter(index: usize) -> String {
    let folder = settings().ok().and_then(|settings| settings.folder.as_deref());
    format!("{}\n", folder.map_or(0, |folder| counter_totals(folder)[index]))
}

/// Bytes in pairs, as in `fe80:0000:0000:0001`.
fn groups(bytes: &[u8]) -> String {
    let pairs: Vec<_> =
        bytes.chunks(2).map(|pair| format!("{:02x}{:02x}", pair[0], pair[1])).collect();
    pairs.join(":")
}

impl Tree {
    pub fn describe() -> Result<Self, Refusal> {
        let mut tree = Self(ROOTS.map(|root| (root.into(), Node::Folder)).into());
        let (share, mut providers) = (DeviceShare::take()?, String::new());
        for device in (0..).map_while(|index| share.0.sibling(index)) {
            tree.add_device(&device);
            for number in 1..=device.port_count() {
                providers += &tree.add_port(&device, number)?;
            }
        }
        tree.file(VERBS_CLASS, "abi_version", 6);
        tree.add(NODES, "rdma_cm", Node::Device);
        providers += &std::fs::read_to_string("/etc/dat.conf").unwrap_or_default();
        tree.0.insert(DAT_CONF.into(), Node::File(providers));
        for root in ROOTS {
            tree.add_real_entries(root);
        }
        Ok(tree)
    }

    pub fn get(&self, path: &Path) -> Option<&Node> {
        self.0.get(path)
    }

    /// The node at `path`, or else the closest above it.
    pub fn nearest<'a>(&self, path: &'a Path) -> Option<(&'a Path, &Node)> {
        path.ancestors().find_map(|above| Some((above, self.get(above)?)))
    }

    pub fn nodes(&self) -> impl Iterator<Item = (&Path, &Node)> {
        self.0.iter().map(|(path, node)| (&**path, node))
    }

    fn add(&mut self, folder: &str, name: &str, node: Node) {
        let path = Path::new(folder).join(name);
        for above in path.ancestors().skip(1) {
            if self.0.insert(above.into(), Node::Folder).is_some() {
                break;
            }
        }
        self.0.insert(path, node);
    }

    fn file(&mut self, folder: &str, name: &str, line: impl Display) {
        self.add(folder, name, Node::File(format!("{line}\n")));
    }

    /// rustix does not go through the hooks, so it sees what the kernel has.
    fn add_real_entries(&mut self, root: &str) {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let listing = fs::open(root, flags, Mode::empty()).and_then(fs::Dir::new);
        for entry in listing.into_iter().flatten().flatten() {
            let name = entry.file_name().to_bytes();
            if name != b"." && name != b".." {
                let path = Path::new(root).join(OsStr::from_bytes(name));
                self.0.entry(path.clone()).or_insert(Node::Link(path));
            }
        }
    }

    fn add_device(&mut self, device: &Device) {
        let (name, node) = (&device.description().name, verbs_node(device.index()));
        let (at, attributes) = (format!("{CLASS}/{name}"), context::attributes(device));
        let is_adapter = crate::device::kind(device).0 == IBV_NODE_CA;
        self.file(&at, "node_type", if is_adapter { "1: CA" } else { "4: RNIC" });
        self.file(&at, "node_desc", format_args!("verbatim {name}"));
        self.file(&at, "node_guid", groups(&device.guid().to_be_bytes()));
        self.file(&at, "sys_image_guid", groups(&device.guid().to_be_bytes()));
        self.file(&at, "fw_ver", env!("CARGO_PKG_VERSION"));
        self.file(&at, "hca_type", "verbatim");
        self.file(&at, "hw_rev", format_args!("{:#x}", attributes.hw_ver));
        self.file(&at, "device/numa_node", -1);
        self.add(&at, &format!("device/infiniband_verbs/{node}"), Node::Folder);
        self.file(VERBS_CLASS, &format!("{node}/ibdev"), name);
        self.file(VERBS_CLASS, &format!("{node}/abi_version"), 1);
        self.add(NODES, &node, Node::Device);
    }

    /// Returns the port's lines for `dat.conf`.
    fn add_port(&mut self, device: &Device, number: u8) -> Result<String, Refusal> {
        let (name, port) = (&device.description().name, port::attributes(device, number)?);
        let at = format!("{CLASS}/{name}/ports/{number}");
        let is_ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET;
        let is_up = port.state == IBV_PORT_ACTIVE;
        self.file(&at, "state", if is_up { "4: ACTIVE" } else { "1: DOWN" });
        self.file(&at, "phys_state", if is_up { "5: LinkUp" } else { "3: Disabled" });
        self.file(&at, "link_layer", if is_ethernet { "Ethernet" } else { "InfiniBand" });
        self.file(&at, "rate", port::RATE);
        self.file(&at, "lid", format_args!("{:#x}", port.lid));
        self.file(&at, "lid_mask_count", port.lmc);
        self.file(&at, "sm_lid", format_args!("{:#x}", port.sm_lid));
        self.file(&at, "sm_sl", port.sm_sl);
        self.file(&at, "cap_mask", format_args!("{:#010x}", port.port_cap_flags));
        self.file(&at, "pkeys/0", format_args!("{PKEY:#06x}"));
        for (index, counter) in COUNTER_NAMES.iter().enumerate() {
            self.add(&at, &format!("counters/{counter}"), Node::Counter(index));
        }
        let mut interface = None;
        for index in 0..port.gid_tbl_len {
            let entry = device.gid(number, index.into())?;
            let gid = entry.as_ref().map(|entry| entry.gid).unwrap_or_default();
            self.file(&at, &format!("gids/{index}"), groups(&gid.0));
            let Some(entry) = entry else { continue };
            let is_v2 = is_ethernet && !entry.is_roce_v1 && !device.is_iwarp();
            let kind = if is_v2 { "RoCE v2" } else { "IB/RoCE v1" };
            self.file(&at, &format!("gid_attrs/types/{index}"), kind);
            if !entry.interface.is_empty() {
                self.file(&at, &format!("gid_attrs/ndevs/{index}"), &entry.interface);
                interface.get_or_insert(entry.interface);
            }
        }
        let provider = |label: &str, library: &str, parameters: String| {
            format!(
                "ofa-v2-{label}{name}-{number} u2.0 nonthreadsafe default {library}.so.2 dapl.2.0 \"{parameters}\" \"\"\n"
            )
        };
        let mut providers = provider("", "libdaploscm", format!("{name} {number}"));
        if let Some(interface) = interface {
            providers += &provider("cma-", "libdaplofa", format!("{interface} 0"));
            let link = Node::Link(format!("/sys/class/net/{interface}").into());
            self.add(CLASS, &format!("{name}/device/net/{interface}"), link);
        }
        Ok(providers)
    }
}
