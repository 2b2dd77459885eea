//! Memory between two pages that cannot be touched, so that even a stray read is caught.

use std::ops::Range;

use region::{Allocation, Protection};

/// What fills the rest of the pages that the contents are in.
const MARGIN: u8 = 0xFF;

/// The end of the contents that touches a fence.
#[derive(Clone, Copy)]
pub enum Edge {
    Start,
    End,
}

pub struct Fenced {
    pages: Allocation,
    /// Within the bytes between the fences.
    contents: Range<usize>,
}

impl Fenced {
    pub fn new(contents: &[u8], edge: Edge) -> Self {
        let page = region::page::size();
        let room = contents.len().max(1).next_multiple_of(page);
        let start = match edge {
            Edge::Start => 0,
            Edge::End => room - contents.len(),
        };
        let mut pages = region::alloc(room + 2 * page, Protection::NONE).unwrap();
        // SAFETY: all but the first and the last page of a new allocation.
        let inside = unsafe {
            let first = pages.as_mut_ptr::<u8>().add(page);
            region::protect(first, room, Protection::READ_WRITE).unwrap();
            std::slice::from_raw_parts_mut(first, room)
        };
        let place = start..start + contents.len();
        inside.fill(MARGIN);
        inside[place.clone()].copy_from_slice(contents);
        Self { pages, contents: place }
    }

    pub fn address(&mut self) -> usize {
        self.pages.as_mut_ptr::<u8>() as usize + region::page::size() + self.contents.start
    }

    pub fn contents(&self) -> &[u8] {
        &self.inside()[self.contents.clone()]
    }

    /// Whether nothing was written beside the contents.
    pub fn is_intact(&self) -> bool {
        let inside = self.inside();
        let margins = [&inside[..self.contents.start], &inside[self.contents.end..]];
        margins.iter().all(|margin| **margin == *vec![MARGIN; margin.len()])
    }

    fn inside(&self) -> &[u8] {
        let page = region::page::size();
        // SAFETY: `new` made these pages readable.
        unsafe {
            let first = self.pages.as_ptr::<u8>().add(page);
            std::slice::from_raw_parts(first, self.pages.len() - 2 * page)
        }
    }
}
