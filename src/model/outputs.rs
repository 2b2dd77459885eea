//! The results of a run.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use graphc_ir::TensorType;

use crate::error::did_you_mean;
use crate::{Error, Result, View};

/// Where a run leaves one of its outputs.
pub(super) struct Output {
    pub name: Arc<str>,
    pub ty: TensorType,
    pub in_arena: Range<usize>,
}

/// The results of a loaded program, or of a step that returns a `Vec`. They borrow the model.
#[derive(Clone, Copy)]
pub struct Outputs<'a> {
    pub(super) outputs: &'a [Output],
    pub(super) arena: &'a [u8],
}

impl<'a> Outputs<'a> {
    /// The output with this name.
    pub fn get(self, name: &str) -> Result<View<'a>> {
        self.iter().find(|&(output, _)| output == name).map(|(_, view)| view).ok_or_else(|| {
            let hint = did_you_mean(name, self.iter().map(|(output, _)| output));
            Error::usage(format!("the step has no output called `{name}`{hint}"))
        })
    }

    /// The output at this position.
    ///
    /// # Panics
    /// If there are not that many.
    #[track_caller]
    pub fn at(self, index: usize) -> View<'a> {
        let output = &self.outputs[index];
        View::of_type(&output.ty, &self.arena[output.in_arena.clone()])
    }

    /// Every output with its name, in order.
    pub fn iter(self) -> impl ExactSizeIterator<Item = (&'a str, View<'a>)> {
        self.outputs.iter().enumerate().map(move |(index, output)| (&*output.name, self.at(index)))
    }
}

impl fmt::Debug for Outputs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
