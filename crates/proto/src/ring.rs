//! Storage for queues, sized once so that the data path never allocates.

use crate::Refusal;

/// Rows of `width` items, addressed by a counter that wraps around.
#[derive(Debug)]
pub(crate) struct Ring<T> {
    items: Vec<T>,
    mask: u32,
    width: usize,
}

impl<T: Clone> Ring<T> {
    pub fn new(rows: u32, width: u32, blank: T) -> Result<Self, Refusal> {
        let rows = rows.next_power_of_two();
        let count = rows as usize * width as usize;
        let mut items = Vec::new();
        items.try_reserve_exact(count).or(Err(Refusal::OutOfMemory { entries: rows as usize }))?;
        items.resize(count, blank);
        Ok(Self { items, mask: rows - 1, width: width as usize })
    }
}

impl<T> Ring<T> {
    /// The first `count` items of a row.
    #[inline(always)]
    pub fn row(&self, index: u32, count: usize) -> &[T] {
        &self.items[(index & self.mask) as usize * self.width..][..count]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, index: u32, count: usize) -> &mut [T] {
        &mut self.items[(index & self.mask) as usize * self.width..][..count]
    }

    #[inline]
    pub fn first(&self, index: u32) -> &T {
        &self.items[(index & self.mask) as usize * self.width]
    }

    /// The row of a ring that is one item wide.
    #[inline]
    pub fn at(&self, index: u32) -> &T {
        &self.items[(index & self.mask) as usize]
    }

    #[inline]
    pub fn at_mut(&mut self, index: u32) -> &mut T {
        &mut self.items[(index & self.mask) as usize]
    }
}

impl<T: Copy> Ring<T> {
    #[inline(always)]
    pub fn store(&mut self, index: u32, items: &[T]) {
        match items {
            // The usual list has one item, which is not worth a call to memcpy.
            [item] => self.items[(index & self.mask) as usize * self.width] = *item,
            _ => self.row_mut(index, items.len()).copy_from_slice(items),
        }
    }
}
