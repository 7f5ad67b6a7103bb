//! Memory windows: keys that open part of a region to peers, and change without a system call.
//!
//! No direct copy is ever granted through a window, so rebinding one has nothing to revoke.

use crate::keys::{Keys, Registration};
use crate::{Access, Cause, KeyFault, PdId, QpId, Region, Span};

/// The values are those of `enum ibv_mw_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowKind {
    /// Open to every queue pair of its domain, until it is bound again.
    Type1 = 1,
    /// Open only to the queue pair that bound it, until it is invalidated.
    Type2 = 2,
}

/// A request to bind a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Binding {
    /// The window's key from then on. All but its low byte says which window.
    pub key: u32,
    /// The lkey of the region. With a length of 0, which unbinds, it is not looked at.
    pub region: u32,
    pub address: u64,
    pub length: u64,
    pub access: Access,
}

#[derive(Debug)]
pub(crate) struct Window {
    kind: WindowKind,
    /// The key of its region, and the queue pair that bound it.
    bound: Option<(u32, QpId)>,
}

impl Window {
    pub fn is_bound_to(&self, region: u32) -> bool {
        self.bound.is_some_and(|(its, _)| its == region)
    }

    /// Whether requests to `qp` may use it.
    pub fn admit(&self, qp: QpId) -> Result<(), KeyFault> {
        let (_, binder) = self.bound.ok_or(KeyFault::Unbound)?;
        if self.kind == WindowKind::Type2 && binder != qp { Err(KeyFault::OtherQp) } else { Ok(()) }
    }
}

/// What a window that is not bound opens.
pub(crate) fn nothing(pd: PdId) -> Region {
    Region { pd, access: Access::empty(), span: Span { address: 0, length: 0 }, iova: 0 }
}

impl Keys {
    /// Makes a window of a new entry.
    pub fn make_window(&mut self, key: u32, kind: WindowKind) {
        if let Some(entry) = self.get_mut(key) {
            entry.window = Some(Box::new(Window { kind, bound: None }));
            self.windows += 1;
        }
    }

    /// The window that any of its keys names.
    fn window(&self, pd: PdId, key: u32) -> Result<(&Registration, &Window), KeyFault> {
        let entry = self.entries.get(key >> 8).ok_or(KeyFault::Unknown)?;
        if entry.region.pd != pd {
            return Err(KeyFault::OtherDomain);
        }
        Ok((entry, entry.window.as_ref().ok_or(KeyFault::NotInvalidatable)?))
    }

    pub fn bind(&mut self, (pd, qp): (PdId, QpId), binding: &Binding) -> Result<(), Cause> {
        let key = binding.key;
        let blame_window = |fault| Cause::RemoteKey { key, fault };
        let (_, window) = self.window(pd, key).map_err(blame_window)?;
        if window.kind == WindowKind::Type2 && window.bound.is_some() {
            return Err(blame_window(KeyFault::StillBound));
        }
        let view = (binding.length > 0).then(|| self.view(pd, binding)).transpose();
        let view = view.map_err(|fault| Cause::LocalKey { key: binding.region, fault })?;
        self.unbind(key);
        if let (Some(_), Some(region)) = (view, self.get_mut(binding.region)) {
            region.bound += 1;
        }
        if let Some(entry) = self.entries.get_mut(key >> 8)
            && let Some(window) = &mut entry.window
        {
            (entry.key, entry.region) = (key, view.unwrap_or(nothing(pd)));
            window.bound = view.map(|_| (binding.region, qp));
        }
        Ok(())
    }

    /// What a binding opens to peers.
    fn view(&self, pd: PdId, binding: &Binding) -> Result<Region, KeyFault> {
        let region = self.region(binding.region)?;
        if region.access.contains(Access::ZERO_BASED) {
            return Err(KeyFault::ZeroBased);
        }
        let changes = Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        let mut needed = Access::MW_BIND;
        needed.set(Access::LOCAL_WRITE, binding.access.intersects(changes));
        let span = region.open(pd, binding.address, binding.length, needed)?;
        let iova = if binding.access.contains(Access::ZERO_BASED) { 0 } else { binding.address };
        Ok(Region { pd, access: binding.access & (changes | Access::REMOTE_READ), span, iova })
    }

    /// Whether `key` may be invalidated: by the program, or by the peer of queue pair `through`.
    pub fn check_invalidation(
        &self,
        pd: PdId,
        key: u32,
        through: Option<QpId>,
    ) -> Result<(), Cause> {
        let checked =
            self.get(key).and(self.window(pd, key)).and_then(|(_, window)| match through {
                _ if window.kind == WindowKind::Type1 => Err(KeyFault::NotInvalidatable),
                Some(qp) if window.bound.is_some() => window.admit(qp),
                _ => Ok(()),
            });
        checked.map_err(|fault| Cause::RemoteKey { key, fault })
    }

    /// Closes the window that any of its keys names.
    pub fn unbind(&mut self, key: u32) {
        let window = self.entries.get_mut(key >> 8).and_then(|entry| entry.window.as_mut());
        if let Some((region, _)) = window.and_then(|window| window.bound.take())
            && let Some(region) = self.get_mut(region)
        {
            region.bound -= 1;
        }
    }

    /// Closes the windows of a region that is going.
    pub fn unbind_from_region(&mut self, key: u32) {
        self.unbind_where(|window| window.bound.is_some_and(|(region, _)| region == key));
    }

    /// Closes the windows that are open to `qp` alone, whose id will be used again.
    pub fn unbind_from_qp(&mut self, qp: QpId) {
        self.unbind_where(|window| window.kind == WindowKind::Type2 && window.admit(qp).is_ok());
    }

    fn unbind_where(&mut self, chosen: impl Fn(&Window) -> bool) {
        let windows = self.entries.values().filter(|it| it.window.as_deref().is_some_and(&chosen));
        let keys: Vec<u32> = windows.map(|entry| entry.key).collect();
        keys.into_iter().for_each(|key| self.unbind(key));
    }
}
