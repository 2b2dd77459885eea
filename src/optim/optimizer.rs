//! What every optimizer does.

use std::sync::Arc;

use graphc_compiler::lower::rate_name;
use graphc_ir::Span;

use crate::Param;
use crate::trace::{self, Give, Given, Keywords, effect};

/// Any optimizer. [`Sgd`](super::Sgd), [`Adam`](super::Adam) and the others dereference and convert
/// to it.
#[derive(Clone, Debug)]
pub struct Optimizer(pub(crate) Arc<Description>);

#[derive(Clone, Debug)]
pub(crate) struct Description {
    pub name: String,
    pub algorithm: &'static str,
    pub groups: Vec<Group>,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub(crate) struct Group {
    pub params: Vec<Param>,
    /// The rate that it starts with.
    pub lr: f64,
    /// The variable that holds its rate, named here so that setting it allocates nothing.
    pub rate: Arc<str>,
    pub options: Keywords,
}

impl Optimizer {
    #[track_caller]
    pub(super) fn new(name: String, algorithm: &'static str, params: Vec<Param>, lr: f64) -> Self {
        let group = Group { params, lr, rate: rate_name(&name, 0).into(), options: Vec::new() };
        Self(Arc::new(Description { name, algorithm, groups: vec![group], span: trace::caller() }))
    }

    /// In a step: empties the accumulators of its parameters.
    #[track_caller]
    pub fn zero_grad(&self) {
        effect("zero_grad", &[self], Vec::new());
    }

    /// In a step: updates each of its parameters whose accumulator is not empty.
    #[track_caller]
    pub fn step(&self) {
        effect("step", &[self], Vec::new());
    }

    /// Its parameters, group by group.
    pub fn params(&self) -> Vec<Param> {
        self.0.groups.iter().flat_map(|group| &group.params).cloned().collect()
    }

    pub(super) fn add_group(&mut self, params: Vec<Param>) {
        let Description { name, groups, .. } = Arc::make_mut(&mut self.0);
        let rate = rate_name(name, groups.len()).into();
        groups.push(Group { params, rate, ..groups[0].clone() });
    }

    pub(super) fn set_lr(&mut self, lr: f64) {
        self.last_group().lr = lr;
    }

    pub(super) fn set_option(&mut self, keyword: &'static str, value: Given) {
        let options = &mut self.last_group().options;
        options.retain(|(earlier, _)| *earlier != keyword);
        options.push((keyword, value));
    }

    fn last_group(&mut self) -> &mut Group {
        Arc::make_mut(&mut self.0).groups.last_mut().expect("an optimizer starts with a group")
    }
}

impl Group {
    pub fn keywords(&self) -> Keywords {
        [vec![("lr", self.lr.give())], self.options.clone()].concat()
    }
}
